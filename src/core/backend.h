// What a device supplies. The operators check every argument before they call in here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/step_rates.h"
#include "core/sweep.h"
#include "rowkit/device.h"
#include "rowkit/optim.h"
#include "rowkit/pooled.h"
#include "rowkit/tensor.h"

namespace rowkit {

class AsyncOps;

/// Stands for "no padding id". No valid id equals it.
inline constexpr int64_t kNoPadding = -1;

/// Contiguous int32 or int64 ids, each of which must be within [0, height) or equal `padding`.
struct IdCheck {
  Tensor ids;
  int64_t height = 0;
  int64_t padding = kNoPadding;
};

/// How a list of ids is cut into bags, and how each bag is pooled.
struct Bags {
  /// [bags + 1], contiguous and int64, from 0 to the number of ids.
  Tensor offsets;
  /// No bag has more ids than this, which is less than twice the most that one has.
  int64_t longest = 0;
  PoolMode mode = PoolMode::sum;
  /// One for each id, contiguous.
  std::optional<Tensor> weights{};
  /// Only for a back end with AsyncOps: the ids and weights are those of a whole batch, `offsets`
  /// covers a part of them that the host does not know, and `longest` is any upper bound.
  bool windowed = false;

  int64_t count() const { return offsets.size() - 1; }
  /// Whether pooling is plain lookup.
  bool are_single(int64_t ids) const {
    return longest == 1 && ids == count() && !weights && !windowed;
  }
};

struct PoolJob {
  /// [N, D], at any strides.
  Tensor table;
  /// As in RowTerms.
  Tensor ids;
  int64_t padding = kNoPadding;
  Bags bags;
  /// [bags, D], with contiguous rows at any stride.
  Tensor pooled{};
  /// If set, in the mode max: [bags, D] and contiguous, for the place in its bag of each maximum.
  /// Its integers are as wide as the compute dtype.
  std::optional<Tensor> winners{};
};

/// Terms of the sums for the rows of a [height, D] array: one for row ids[i], for each i.
struct RowTerms {
  /// [n], contiguous, int32 or int64. Each is within [0, height) or equals `padding`.
  Tensor ids;
  /// [n, D], or with `bags` [bags, D], with contiguous rows at any stride.
  Tensor values;
  int64_t height = 0;
  /// Terms with this id are left out.
  int64_t padding = kNoPadding;
  /// If set, an id's term is its share of its bag's row of `values`.
  std::optional<Bags> bags{};
  /// As in PoolJob.
  std::optional<Tensor> winners{};
  /// Whether the ids are known to be int64, ascending and unique, with no padding and no bags.
  bool merged = false;
};

/// One table's lists of terms, in the order in which they add up. Neither it nor any list is empty.
using TableTerms = std::vector<const RowTerms*>;

struct MergedRows {
  /// [u], contiguous, int64, ascending and unique.
  Tensor rows;
  /// [u, D], contiguous.
  Tensor values;
};

/// What `rate` and `keep` follow from, for a back end that works them out on the device.
struct Schedule {
  RateSettings settings;
  /// As in TableStep. They override `settings.lr` and the update's `step`.
  std::optional<Tensor> lr{};
  std::optional<Tensor> counter{};
};

/// One optimizer step on a table.
struct RowUpdate {
  optim::Rule rule = optim::Rule::sgd;
  TableTerms terms;
  /// [N, D], at any strides.
  Tensor table;
  /// As many as the rule has, in the order of their names, contiguous and in the compute dtype.
  std::array<Tensor, 2> state{};
  /// The learning rate, with Adam's bias correction applied.
  double rate = 0;
  /// What a touched row is scaled by first.
  double keep = 1;
  double eps = 0;
  std::array<double, 2> betas{};
  /// With the row and the column, these key the stochastic rounding of a 16-bit table.
  uint64_t seed = 0;
  int64_t step = 0;
  /// What is added to a row's number there, as in TableStep.
  int64_t first_row = 0;
  Schedule schedule{};
};

/// A stretch of consecutive ids that belong to one table.
struct IdSegment {
  int64_t count = 0;
  int64_t table = 0;
  /// Ids with this value get no row. It may lie outside the table.
  int64_t padding = kNoPadding;
};

/// Ids of one or more tables, each of which is cut into the same number of shards.
struct ShardedIds {
  /// [n], contiguous, int32 or int64, and unchecked.
  Tensor ids;
  /// They cover the ids, in order. Some may be empty.
  std::span<const IdSegment> segments;
  /// For each table, the first row of each shard and then the height. They start at 0, and never
  /// fall.
  std::span<const std::vector<int64_t>> edges;

  int64_t tables() const { return std::ssize(edges); }
  int64_t shards() const { return std::ssize(edges[0]) - 1; }
};

/// The distinct ids, in the order of (shard, table, id).
struct DistinctIds {
  /// [u], contiguous and int64: each of them, less the first row of its shard.
  Tensor rows;
  /// [n], contiguous and int64: where each id is in `rows`, or u for a padding id.
  Tensor positions;
  /// [shards * tables + 1]: entry `shard * tables + table` is where that part of `rows` starts.
  std::vector<int64_t> starts;
};

/// Work may be queued on the stream and run after the call returns. Device memory that it uses
/// stays valid until then: the buffer cache reuses a buffer only on the same stream. Failures are
/// thrown as DeviceError or MemoryError.
class Backend {
 public:
  virtual ~Backend() = default;

  // Required: the device.

  virtual DeviceKind kind() const = 0;
  virtual int device_count() const = 0;
  /// Whether the primitives take values of this dtype. Ids are always int32 or int64.
  virtual bool supports(DType dtype) const = 0;
  /// Null when there is no room. `bytes` is positive.
  virtual void* allocate(Device device, size_t bytes) = 0;
  /// Must not take the memory from work that is still queued.
  virtual void release(Device device, void* data, size_t bytes) noexcept = 0;
  /// Ordered on the stream. Each is done with the host's memory when it returns.
  virtual void upload(const Stream& stream, void* to, const void* host, size_t bytes) = 0;
  virtual void download(const Stream& stream, void* host, const void* from, size_t bytes) = 0;
  virtual void* create_stream(Device device) = 0;
  /// Finishes the stream's work first.
  virtual void destroy_stream(const Stream& stream) noexcept = 0;
  virtual void synchronize(const Stream& stream) = 0;

  // Required: the primitives. None is called with an empty result.

  virtual void fill_zero(const Stream& stream, void* data, size_t bytes) = 0;
  /// out = x op y, on simplified axes. `copy` has no y, moves bits, and takes every dtype.
  virtual void map(const Stream& stream, MapOp op, const Sweep& sweep) = 0;
  /// out = the sum of x, or of x * y if there is a y, over the axes where out's stride is 0. There
  /// is at least one such axis, and out is contiguous over the others. The order of the sum may
  /// depend on the extents, but not on the strides of x and y.
  virtual void reduce(const Stream& stream, const Sweep& sweep) = 0;
  /// out[i] = table[ids[i]], or zeros where the id is `padding`. `table` is [N, D] at any strides,
  /// `ids` is as in RowTerms, and `out` is [n, D] with contiguous rows at any stride.
  virtual void gather(const Stream& stream, const Tensor& table, const Tensor& ids, int64_t padding,
                      const Tensor& out) = 0;
  /// Puts the sum for each row that has terms into `out`: [height, D], contiguous and all zeros.
  /// The terms have no bags.
  virtual void scatter_add(const Stream& stream, const RowTerms& terms, const Tensor& out) = 0;

  // Optional, with a default that is composed from the above.

  /// Null for a back end whose checks are all made on the host.
  virtual AsyncOps* async_ops() { return nullptr; }
  /// Whether `allocate` returns this many bytes already cleared.
  virtual bool allocates_zeros(size_t /*bytes*/) const { return false; }
  /// The position of the first id that is outside [0, height) and is not the padding id.
  virtual std::optional<int64_t> find_bad_id(const Stream& stream, const Tensor& ids,
                                             int64_t height, int64_t padding);
  /// Whether `find_bad_id` would find none in any of these lists, none of which is empty.
  virtual bool all_ids_valid(const Stream& stream, std::span<const IdCheck> lists);
  /// `gather` and `pool` for ids that are unchecked and a result that is new, so that the check
  /// need not be a pass of its own. They return false, with the result undefined, if an id is bad.
  virtual bool try_gather(const Stream& stream, const Tensor& table, const Tensor& ids,
                          int64_t padding, const Tensor& out);
  virtual bool try_pool(const Stream& stream, std::span<const PoolJob> jobs);
  /// out = x * y, summed as in `reduce` if out is stretched, and second_out = x * second_y, which
  /// is contiguous and not stretched. Both gradients of a product can so share one read of x.
  virtual void product_pair(const Stream& stream, const Sweep& sweep);
  /// None if an id is outside its table and is not its segment's padding. There is at least one
  /// id. The default works on the host.
  virtual std::optional<DistinctIds> find_distinct(const Stream& stream, const ShardedIds& batch);
  /// For each table, the rows that `scatter_add` would write, with the same bits. The default
  /// numbers the ids with `find_distinct`, and refuses terms that have bags.
  virtual std::vector<MergedRows> merge_rows(const Stream& stream,
                                             std::span<const TableTerms> tables);

  // Optional, and refused by name by default.

  /// Sums each table's terms in the compute dtype, and updates each row that has any.
  virtual void update_rows(const Stream& stream, std::span<const RowUpdate> updates);
  /// Writes each job's `pooled`. All have one dtype.
  virtual void pool(const Stream& stream, std::span<const PoolJob> jobs);
  /// out[i] = the dot product of table[ids[i]] and its bag's row of `pooled`, or 0 for padding.
  virtual void pool_dots(const Stream& stream, const PoolJob& job, const Tensor& out);
};

/// Raised whenever a type in this file, or one that it includes, changes.
inline constexpr uint32_t kBackendVersion = 3;

/// The back end of a device that exists; else DeviceError.
Backend& backend_of(Device device);

/// The CPU's back end, then each that has been loaded.
std::vector<Backend*> loaded_backends();

/// The one back end that is linked in.
Backend& cpu_backend();

}  // namespace rowkit

/// The entry point of a loadable module. It returns a back end that lives as long as the process,
/// or null if `version` is not the kBackendVersion that the module was built with. It throws
/// DeviceError if the vendor's software is missing.
extern "C" [[gnu::visibility("default")]] rowkit::Backend* rowkit_backend(uint32_t version);
