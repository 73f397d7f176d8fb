// The CPU as a back end: its memory, and the way in to each primitive.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/kernels.h"

namespace rowkit {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// From here on memory is mapped, so that releasing it really gives it back.
constexpr size_t kMappedBytes = size_t{128} << 10;

/// Scattered rows miss the TLB on small pages, and fresh small pages are slow to fault in.
void* map_pages(size_t bytes) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapping =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + bytes, slack - lead);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

class CpuBackend final : public Backend {
 public:
  DeviceKind kind() const override { return DeviceKind::cpu; }
  int device_count() const override { return 1; }
  bool supports(DType /*dtype*/) const override { return true; }

  void* allocate(Device /*device*/, size_t bytes) override {
    return bytes >= kMappedBytes ? map_pages(bytes) : std::aligned_alloc(cpu::kLineBytes, bytes);
  }
  void release(Device /*device*/, void* data, size_t bytes) noexcept override {
    if (bytes >= kMappedBytes) {
      munmap(data, bytes);
    } else {
      std::free(data);
    }
  }
  bool allocates_zeros(size_t bytes) const override { return bytes >= kMappedBytes; }

  void upload(const Stream& /*stream*/, void* to, const void* host, size_t bytes) override {
    std::memcpy(to, host, bytes);
  }
  void download(const Stream& /*stream*/, void* host, const void* from, size_t bytes) override {
    std::memcpy(host, from, bytes);
  }
  void* create_stream(Device /*device*/) override { return nullptr; }
  void destroy_stream(const Stream& /*stream*/) noexcept override {}
  void synchronize(const Stream& /*stream*/) override {}

  void fill_zero(const Stream& /*stream*/, void* data, size_t bytes) override {
    cpu::fill_zero(static_cast<std::byte*>(data), static_cast<int64_t>(bytes));
  }
  void map(const Stream& /*stream*/, MapOp op, const Sweep& sweep) override { cpu::map(op, sweep); }
  void reduce(const Stream& /*stream*/, const Sweep& sweep) override { cpu::reduce(sweep); }
  void product_pair(const Stream& /*stream*/, const Sweep& sweep) override {
    if (sweep.sums()) return cpu::reduce(sweep);
    Sweep simplified = sweep;
    simplify(simplified.axes);
    cpu::map(MapOp::mul, simplified);
  }

  std::optional<int64_t> find_bad_id(const Stream& /*stream*/, const Tensor& ids, int64_t height,
                                     int64_t padding) override {
    return cpu::find_bad_id(ids, height, padding);
  }
  bool all_ids_valid(const Stream& /*stream*/, std::span<const IdCheck> lists) override {
    return cpu::all_ids_valid(lists);
  }
  void gather(const Stream& /*stream*/, const Tensor& table, const Tensor& ids, int64_t padding,
              const Tensor& out) override {
    cpu::gather(table, ids, padding, out, cpu::Ids::checked);
  }
  bool try_gather(const Stream& /*stream*/, const Tensor& table, const Tensor& ids, int64_t padding,
                  const Tensor& out) override {
    return cpu::gather(table, ids, padding, out, cpu::Ids::unchecked);
  }
  void scatter_add(const Stream& /*stream*/, const RowTerms& terms, const Tensor& out) override {
    cpu::scatter_add(terms, out);
  }
  std::optional<DistinctIds> find_distinct(const Stream& /*stream*/,
                                           const ShardedIds& batch) override {
    return cpu::find_distinct(batch);
  }
  std::vector<MergedRows> merge_rows(const Stream& /*stream*/,
                                     std::span<const TableTerms> tables) override {
    return cpu::merge_rows(tables);
  }
  void update_rows(const Stream& /*stream*/, std::span<const RowUpdate> updates) override {
    cpu::update_rows(updates);
  }
  void pool(const Stream& /*stream*/, std::span<const PoolJob> jobs) override {
    cpu::pool(jobs, cpu::Ids::checked);
  }
  bool try_pool(const Stream& /*stream*/, std::span<const PoolJob> jobs) override {
    return cpu::pool(jobs, cpu::Ids::unchecked);
  }
  void pool_dots(const Stream& /*stream*/, const PoolJob& job, const Tensor& out) override {
    cpu::pool_dots(job, out);
  }
};

}  // namespace

Backend& cpu_backend() {
  // Never destroyed, since tensors may be freed after static destructors have run.
  static auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace rowkit
