// The launch code of each primitive. The contracts are those of Backend and AsyncOps.
#pragma once

#include <span>
#include <vector>

#include "backends/cuda/runtime.h"
#include "core/async_ops.h"
#include "core/backend.h"

namespace rowkit::cuda {

/// Does not wait for the stream if there are few bytes, and can be captured.
void upload(const Queue& queue, void* to, const void* host, int64_t bytes);
bool screen(const Queue& queue, const Screening& batch, Callback<> meanwhile);
bool all_ids_valid(const Queue& queue, std::span<const IdCheck> checks);
void find_keys(const Queue& queue, const KeySlots& table, const Tensor& ids, int64_t padding,
               const Tensor& positions);
void map(const Queue& queue, MapOp op, const Sweep& sweep);
/// Also writes the second product of `product_pair`, if the sweep has one.
void reduce(const Queue& queue, const Sweep& sweep);
void gather(const Queue& queue, const Tensor& table, const Tensor& ids, int64_t padding,
            const Tensor& out);
void pool(const Queue& queue, std::span<const PoolJob> jobs);
void pool_dots(const Queue& queue, const PoolJob& job, const Tensor& out);
void scatter_tables(const Queue& queue, std::span<const TableTerms> tables,
                    std::span<const Tensor> outs);
std::optional<DistinctIds> find_distinct(const Queue& queue, const ShardedIds& batch);
std::vector<MergedRows> merge_rows(const Queue& queue, std::span<const TableTerms> tables);
void update_rows(const Queue& queue, std::span<const RowUpdate> updates);

}  // namespace rowkit::cuda
