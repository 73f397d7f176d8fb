// The CPU's primitives. `Backend` gives their contracts.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/backend.h"

namespace rowkit::cpu {

enum class Ids : uint8_t { checked, unchecked };

void fill_zero(std::byte* data, int64_t bytes);
/// Also writes the second product, if the sweep has one.
void map(MapOp op, const Sweep& sweep);
/// The same.
void reduce(const Sweep& sweep);

std::optional<int64_t> find_bad_id(const Tensor& ids, int64_t height, int64_t padding);
bool all_ids_valid(std::span<const IdCheck> lists);
/// With unchecked ids, this and `pool` are the `try_` forms.
bool gather(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out, Ids state);
void scatter_add(const RowTerms& terms, const Tensor& out);
std::optional<DistinctIds> find_distinct(const ShardedIds& batch);
std::vector<MergedRows> merge_rows(std::span<const TableTerms> tables);
void update_rows(std::span<const RowUpdate> updates);
bool pool(std::span<const PoolJob> jobs, Ids state);
void pool_dots(const PoolJob& job, const Tensor& out);

}  // namespace rowkit::cpu
