#pragma once

#include <cstdint>

#include "backends/cpu/simd/sum_terms.h"
#include "core/backend.h"
#include "core/memory.h"

namespace rowkit::cpu {

/// The plain rows of an [n, D] tensor with contiguous rows.
TermRows plain_rows(const Tensor& values);

inline constexpr int64_t kSourceOvershoot = 8;

/// A table's terms as one list of ids, each with a source: the row that it adds. The ids of a bag
/// share a source where they can, and no row is copied.
class TermList {
 public:
  explicit TermList(const TableTerms& parts);

  /// Contiguous. A negative id is left out, like `padding()`.
  const Tensor& ids() const { return ids_; }
  int64_t height() const { return height_; }
  int64_t padding() const { return padding_; }
  /// Whether the ids are int64, ascending and unique, and their sources are the plain rows in
  /// order.
  bool merged() const { return merged_; }

  DType dtype() const { return dtype_; }
  const TermRows& rows() const { return rows_; }
  /// Of a row in the compute dtype.
  int64_t sum_row_bytes() const { return rows_.width * size_of(compute_dtype(dtype_)); }
  int64_t source_count() const { return source_count_; }
  /// Writes the sources, which never fall, of the ids at [begin, end), and up to kSourceOvershoot
  /// more. Returns `sources`; or null, having written nothing, if each id's source is its own
  /// position.
  const uint64_t* list_sources(int64_t begin, int64_t end, uint64_t* sources) const;

 private:
  void join_ids(const TableTerms& parts, int64_t count);
  void add_sources(const RowTerms& part, int64_t first_id);

  Tensor ids_;
  int64_t height_;
  int64_t padding_;
  bool merged_ = false;
  DType dtype_;
  TermRows rows_;
  int64_t source_count_ = 0;
  /// [source_count_ + 1]: the first id of each source. Null if each has one.
  const int64_t* starts_ = nullptr;
  Scratch<int64_t> joined_starts_;
  Scratch<TermSource> sources_;
  Scratch<TermFilter> filters_;
};

}  // namespace rowkit::cpu
