#pragma once

#include <cstdint>
#include <vector>

#include "rowkit/tensor.h"

namespace rowkit {

/// Levels of offsets, outermost first. {{0, 2, 5}} is two sequences, of 2 and 3 rows.
using Lod = std::vector<std::vector<int64_t>>;

/// A tensor whose dimension 0 is cut into nested sequences.
class Ragged {
 public:
  /// Each level starts at 0, never falls, and ends at the number of sequences in the next level;
  /// the last ends at the size of dimension 0.
  Ragged(Tensor values, Lod lod);

  const Tensor& values() const { return values_; }
  const Lod& lod() const { return lod_; }

 private:
  Tensor values_;
  Lod lod_;
};

}  // namespace rowkit
