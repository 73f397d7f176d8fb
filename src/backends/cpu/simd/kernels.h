// The inner loops, each compiled for every SIMD target. A getter picks the target and the variant
// once; the code above this folder then plans and walks memory with no knowledge of types or lanes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/backend.h"

namespace rowkit::cpu {

inline constexpr int64_t kLineBytes = 64;
/// A "padded" buffer has this much room past its end, which a kernel may read or overwrite.
inline constexpr int64_t kPadBytes = 256;

/// Streaming stores skip the read of the destination, and leave the result out of cache.
enum class Stores : uint8_t { cached, streaming };

/// Orders this thread's streaming stores. Each thread calls it before it reports its share done.
void finish_streaming();

/// A contiguous input, and what to prefetch while reading it: the input that will follow.
struct Run {
  Run() = default;
  Run(const std::byte* start) : data(start), next(start) {}
  Run(const std::byte* start, const std::byte* following) : data(start), next(following) {}

  const std::byte* data = nullptr;
  const std::byte* next = nullptr;
};

// Moving bits.

/// `count` runs of `bytes` bytes each, at any strides and alignment.
struct Pieces {
  int64_t count;
  int64_t bytes;
  int64_t to_stride;
  int64_t from_stride;
};
using MovePieces = void (*)(std::byte* to, const std::byte* from, const Pieces& pieces);

MovePieces piece_copier(int64_t bytes);
/// Fills each piece with copies of the one element at its source.
MovePieces piece_filler(int64_t element_bytes, int64_t bytes);

void stream_copy(std::byte* to, Run from, int64_t bytes);
void stream_zeros(std::byte* to, int64_t bytes);

/// Contiguous rows of a table, named by ids, and a strided batch that holds one for each id.
struct IndexedRows {
  std::byte* table;
  int64_t table_stride;
  std::byte* batch;
  int64_t batch_stride;
  int64_t row_bytes;
  const void* ids;
  int64_t count;
  /// How many ids there are from `ids` on, `count` or more: the rest are read only to prefetch.
  int64_t visible;
  /// How many rows ahead to prefetch; 0 for none.
  int64_t distance;
  /// Gathering gives zeros for this id.
  int64_t padding;
};
using MoveRows = void (*)(const IndexedRows& rows);

/// To stream, the rows of the batch must be whole, aligned cache lines.
MoveRows row_gatherer(int64_t row_bytes, DType id_dtype, Stores stores);
/// Its ids are int64.
MoveRows row_scatterer(int64_t row_bytes);

/// Whether all of `count` contiguous ids are within [0, height) or, if it is not negative,
/// `padding`.
bool ids_in_range(const void* ids, DType id_dtype, int64_t count, int64_t height, int64_t padding);

// Arithmetic on contiguous runs. "Sums" are arrays in the compute dtype.

enum class SecondOperand : uint8_t {
  run,
  /// One value in the operands' dtype.
  element,
  /// One value in the compute dtype.
  number,
};
/// `out` may be exactly `x` or `y`.
using Binary = void (*)(std::byte* out, Run x, Run y, int64_t count, Stores stores);
Binary binary_kernel(MapOp op, DType dtype, SecondOperand second);

/// The same for `rows.count` rows of `rows.bytes`, with one element of y for each, `from_stride`
/// apart.
using ColumnBinary = void (*)(std::byte* out, const std::byte* x, const std::byte* y,
                              const Pieces& rows);
/// Null for rows so short that a run of y, spelled out, is quicker.
ColumnBinary column_kernel(MapOp op, DType dtype, int64_t width);

inline constexpr int64_t kWidestInterleave = 4;

struct SumKernels {
  /// sums = x * y, or sums += x * y, with y left out if it is null.
  using Accumulate = void (*)(std::byte* sums, Run x, Run y, int64_t count);
  Accumulate start;
  Accumulate add;
  /// Sums the middle dimension of [outer, middle, inner] into `to`. Both are padded, and `from` is
  /// overwritten.
  void (*fold)(std::byte* to, std::byte* from, int64_t outer, int64_t middle, int64_t inner);
  /// `start` and then `fold` of [rows, width, 1] in one pass; quicker above kWidestInterleave.
  void (*row_sums)(std::byte* sums, Run x, Run y, int64_t rows, int64_t width);
  /// Rounds sums to the dtype. `out` may be exactly `sums`.
  void (*round)(std::byte* out, const std::byte* sums, int64_t count);
};
SumKernels sum_kernels(DType dtype);

/// Leaves the total of `count` contiguous rows of sums in the first, adding them in a fixed tree.
inline void add_rows_in_tree(DType dtype, std::byte* rows, int64_t count, int64_t width) {
  const SumKernels::Accumulate add = sum_kernels(compute_dtype(dtype)).add;
  while (count > 1) {
    const int64_t moved = count / 2;
    count -= moved;
    add(rows, rows + count * width * size_of(compute_dtype(dtype)), {}, moved * width);
  }
}

// Sums of rows.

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
};

struct TermTallier {
  /// Adds the term of each key, as in KeyRange. It takes no filters.
  void (*add)(Tally& tally, const TermRows& rows, const uint64_t* keys, int64_t count,
              int source_bits);
  /// What it needs: whole vectors.
  int64_t stride;
};
TermTallier term_tallier(DType dtype, const TermRows& rows);

// Sort keys.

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

// Pooling.

/// Some bags of one job.
struct PoolBatch {
  /// Only its plain rows.
  TermRows table;
  const void* ids;
  bool ids_are_int64;
  /// How many ids there are in all.
  int64_t id_count;
  int64_t padding;
  /// One for each id, in the compute dtype; null for none.
  const std::byte* weights;
  /// [count + 1]
  const int64_t* offsets;
  int64_t count;
  PoolMode mode;
  std::byte* out;
  int64_t out_stride;
  /// If set, each bag's number of ids goes here, and its plain sum to `out` in the compute dtype.
  int64_t* counts;
  /// For `max`: null, or as in PoolJob.
  std::byte* winners;
  /// For `max`: two padded rows in the compute dtype.
  std::byte* scratch;
};

struct PoolKernels {
  /// Adds each bag's rows in order, and divides as its mode says.
  void (*sum)(const PoolBatch& batch);
  void (*max)(const PoolBatch& batch);
  /// Divides and rounds a row of sums as `sum` does.
  void (*finish)(std::byte* out, const std::byte* sums, int64_t width, PoolMode mode,
                 int64_t count);
};
PoolKernels pool_kernels(DType dtype);

// Optimizer steps.

/// Some rows of a table and of its state, and their summed gradients.
struct UpdateBatch {
  std::byte* table;
  int64_t table_stride;
  /// With contiguous rows. Null where the rule has no such array.
  std::array<std::byte*, 2> state;
  int64_t width;
  const int64_t* rows;
  int64_t count;
  /// As in IndexedRows.
  int64_t visible;
  int64_t distance;
  /// [count, width] and padded, as is `noise`.
  const std::byte* sums;
  /// For a 16-bit table, a counter for each element.
  const uint32_t* noise;
};

struct UpdateKernels {
  /// Applies an element-wise rule. Row-wise Adagrad is SGD on gradients that `normalise` has
  /// scaled.
  void (*apply)(const RowUpdate& update, const UpdateBatch& batch);
  /// Adds each row's mean square to its state, and writes its gradient, divided by the root of
  /// that, to padded `scaled`.
  void (*normalise)(const RowUpdate& update, const UpdateBatch& batch, std::byte* scaled);
  /// Writes the counters for a batch.
  void (*count_noise)(const RowUpdate& update, const UpdateBatch& batch, uint32_t* noise);
  /// The least width that `apply` takes: one vector.
  int64_t least_width;
};
UpdateKernels update_kernels(DType dtype, optim::Rule rule);

}  // namespace rowkit::cpu
