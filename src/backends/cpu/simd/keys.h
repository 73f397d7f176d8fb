// Kernels that pack ids into sort keys, and find the runs among sorted keys.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/sum_terms.h"

namespace rowkit::cpu {

/// The ids of a list that are within [low, high) and are not padding. The key of each is the id,
/// less `low`, above its source.
struct KeyRange {
  const void* ids;
  int64_t padding;
  int64_t low;
  int64_t high;
  int source_bits;
};

struct RunArrays {
  int64_t* rows;
  int64_t* starts;
  TermRef* terms;
};

/// The key kernels work on whole groups of this many, and may write as many entries too far.
inline constexpr int64_t kKeyGroup = 8;

/// Each works on positions [begin, end), and the last two also read the key before.
struct KeyKernels {
  /// Returns how many keys it wrote. `sources` starts at `begin`; if null, they are the positions.
  int64_t (*select)(const KeyRange& range, int64_t begin, int64_t end, const uint64_t* sources,
                    void* keys);
  bool (*never_fall)(const void* keys, int64_t begin, int64_t end);
  /// Writes the terms at their positions, appends each run that starts, and returns how many did.
  int64_t (*find_runs)(const KeyRange& range, const void* keys, int64_t begin, int64_t end,
                       const RunArrays& arrays);
};
KeyKernels key_kernels(DType id_dtype, int64_t key_bytes);

/// Lists `first` plus the position of each count that is not 0. A group of zeros follows the
/// counts.
int64_t list_nonzero(const uint8_t* counts, int64_t size, int64_t first, int64_t* out);

}  // namespace rowkit::cpu
