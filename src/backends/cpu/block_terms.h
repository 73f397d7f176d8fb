// What the steps of a reduction share: the terms of each block, and what they cost.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/blocks.h"
#include "backends/cpu/stage.h"

namespace rowkit::cpu {

/// The axes from `first_axis` on as a matrix: summed ones down its columns, then kept ones.
struct Columns {
  int first_axis;
  int64_t height = 1;
  int64_t width = 1;
};
Columns inner_columns(const Axes& axes);

int threads_for_sum(const Sweep& sweep);

/// Whether nothing is staged: x, and y if there is one, are read where they lie, and there is no
/// second product.
bool is_read_in_place(const Blocking& blocking);

/// The most elements in a block that is at once totalled, `terms` at a time. Only the totals must
/// fit the first-level cache if nothing is staged, and a larger block has less overhead.
int64_t elements_to_total(const Sweep& sweep, int64_t terms);

/// Walks some blocks, and writes their second product if the sweep has one.
class BlockTerms {
 public:
  BlockTerms(const Blocking& blocking, int64_t first_block);
  BlockTerms(const BlockTerms&) = delete;
  BlockTerms& operator=(const BlockTerms&) = delete;
  ~BlockTerms();

  const Block& upcoming() const { return cursor_.upcoming(); }

  /// Calls `use(block, x, y)` for the next block. y is null if the sweep has none.
  template <class Use>
  void take(const Use& use) {
    const Block block = cursor_.take();
    const Run x = x_.read(block, upcoming());
    // Reads and streamed writes have separate queues, so x is fetched while the product is written.
    use(block, streams() ? Run(x.data) : x,
        block.data[kY] == nullptr ? Run() : y_.read(block, upcoming()));
    if (second_) (*second_)(block, upcoming(), x);
  }

 private:
  bool streams() const { return stores_ == Stores::streaming; }

  Blocking::Cursor cursor_;
  Stores stores_ = Stores::cached;
  StagedInput x_;
  StagedInput y_;
  std::optional<BlockMap> second_;
};

}  // namespace rowkit::cpu
