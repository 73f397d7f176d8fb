// The CPU's primitives. `Backend` gives their contracts.
#pragma once

#include <cstdint>
#include <optional>

#include "core/backend.h"

namespace rowkit::cpu {

void fill_zero(std::byte* data, int64_t bytes);
/// Also writes the second product, if the sweep has one.
void map(MapOp op, const Sweep& sweep);
/// The same.
void reduce(const Sweep& sweep);

std::optional<int64_t> find_bad_id(const Tensor& ids, int64_t height, int64_t padding);
void gather(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out);
void scatter_add(const RowTerms& terms, const Tensor& out);
MergedRows merge_rows(const RowTerms& terms);
void update_rows(const RowTerms& terms, const RowUpdate& update);

}  // namespace rowkit::cpu
