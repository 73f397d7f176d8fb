// Kernels that sum scattered rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "rowkit/dtype.h"

namespace rowkit::cpu {

/// How many of a row's terms are added one after another.
inline constexpr int64_t kLeafTerms = 64;

/// The index of a term's source, doubled, plus 1 if that term starts a new sum.
using TermRef = uint64_t;

/// A row that is scaled before it is added.
struct TermSource {
  const std::byte* row;

  double scale;
};

/// Keeps a source's columns where `winners` equals `place`; all of them if that is null.
struct TermFilter {
  const std::byte* winners;
  int64_t place;
};

struct TermRows {
  /// The sources are the plain rows here, unless `sources` is set.
  const std::byte* data;
  int64_t stride;
  const TermSource* sources;
  /// Null, or one for each source.
  const TermFilter* filters;
  int64_t width;
  /// How many rows ahead to prefetch; 0 for none.
  int64_t distance;
};

/// Adds up each sum's terms in order, starting from +0, and writes one row for each to padded
/// `sums`. `terms[0]` starts a sum. `visible` is as in IndexedRows.
using SumTerms = void (*)(std::byte* sums, const TermRows& rows, const TermRef* terms,
                          int64_t count, int64_t visible);
SumTerms term_summer(DType dtype, const TermRows& rows);

/// A running sum for each row of a range. When a leaf is full, it moves to a list.
struct Tally {
  std::byte* sums;
  /// Of `sums` and of `leaves`.
  int64_t stride;
  /// How many terms each running sum has.
  uint8_t* counts;
  std::byte* leaves;
  int64_t* leaf_rows;
  int64_t leaf_count;
  /// How many terms ahead to prefetch a narrow row's sum; 0 for none.
  int64_t distance;
};

struct TermTallier {
  /// Adds the term of each key, as in KeyRange. It takes no filters.
  void (*add)(Tally& tally, const TermRows& rows, const uint64_t* keys, int64_t count,
              int source_bits);
  /// What it needs: whole vectors.
  int64_t stride;
};
TermTallier term_tallier(DType dtype, const TermRows& rows);

}  // namespace rowkit::cpu
