#include "backends/cpu/block_terms.h"

#include <algorithm>

#include "backends/cpu/tuning.h"
#include "core/parallel.h"

namespace rowkit::cpu {

Columns inner_columns(const Axes& axes) {
  Columns columns{axes.size()};
  int& first = columns.first_axis;
  for (; first > 0 && axes[first - 1].stride[kOut] != 0; --first)
    columns.width *= axes[first - 1].extent;
  for (; first > 0 && axes[first - 1].stride[kOut] == 0; --first)
    columns.height *= axes[first - 1].extent;
  return columns;
}

int threads_for_sum(const Sweep& sweep) {
  const int64_t operands = std::ranges::count_if(sweep.data, [](auto* data) { return data; }) - 1;
  return threads_for(sweep.size() * size_of(compute_dtype(sweep.dtype)) *
                     std::max<int64_t>(operands, 2));
}

bool is_read_in_place(const Blocking& blocking) {
  const Sweep& sweep = blocking.sweep();
  return sweep.data[kSecondOut] == nullptr && blocking.is_contiguous(kX) &&
         (sweep.data[kY] == nullptr || blocking.is_contiguous(kY));
}

int64_t elements_to_total(const Sweep& sweep, int64_t terms) {
  const int64_t elements = kBlockBytes / size_of(compute_dtype(sweep.dtype));
  if (sweep.size() <= elements) return elements;
  const int64_t more = elements * std::min(terms, kUnstagedBlocks);
  return is_read_in_place(Blocking(sweep, inner_box(sweep.axes, more))) ? more : elements;
}

BlockTerms::BlockTerms(const Blocking& blocking, int64_t first_block)
    : cursor_(blocking, first_block), x_(blocking, kX), y_(blocking, kY) {
  const Sweep& sweep = blocking.sweep();
  if (sweep.data[kSecondOut] == nullptr) return;
  stores_ = stores_for(3 * sweep.size() * size_of(sweep.dtype));
  second_.emplace(blocking, MapOp::mul, kSecondOut, kSecondY, stores_);
}

BlockTerms::~BlockTerms() {
  if (streams()) finish_streaming();
}

}  // namespace rowkit::cpu
