#include "ops/bags.h"

#include <algorithm>

namespace rowkit {
namespace {

/// `end_of(bag, start)` gives where a bag ends. `refuse(bag, start)` throws for one that would end
/// before it starts, or past the last id.
template <class EndOf, class Refuse>
std::vector<FeatureBags> split(const Call& call, int64_t bags, int64_t features, int64_t id_count,
                               const EndOf& end_of, const Refuse& refuse) {
  if (bags % features != 0) {
    call.fail("there are ", bags, " bags, expected as many for each of ", features, " features");
  }
  const int64_t each = bags / features;
  const Tensor all = Tensor::empty({features, each + 1}, DType::int64);
  std::vector<FeatureBags> parts;
  parts.reserve(static_cast<size_t>(features));
  int64_t start = 0;
  for (int64_t feature = 0; feature < features; ++feature) {
    const Tensor offsets = all.view({each + 1}, {all.strides()[1]}, feature * all.strides()[0]);
    auto* offset = offsets.data<int64_t>();
    const int64_t first = start;
    int64_t longest = 0;
    offset[0] = 0;
    for (int64_t i = 0; i < each; ++i) {
      const int64_t end = end_of(feature * each + i, start);
      if (end < start || end > id_count) refuse(feature * each + i, start);
      longest = std::max(longest, end - start);
      offset[i + 1] = end - first;
      start = end;
    }
    parts.push_back({first, start - first, offsets.to(call.device()), longest});
  }
  return parts;
}

template <class Int>
std::vector<FeatureBags> split_by_lengths(const Call& call, const Int* lengths, int64_t bags,
                                          int64_t features, int64_t id_count) {
  auto parts = split(
      call, bags, features, id_count,
      [=](int64_t bag, int64_t start) {
        return start + std::min<int64_t>(lengths[bag], id_count + 1);
      },
      [&](int64_t bag, int64_t start) {
        call.fail("lengths[", bag, "] is ", lengths[bag], ", expected 0 to ", id_count - start,
                  ", the number of ids that are left");
      });
  if (const int64_t total = parts.back().first_id + parts.back().id_count; total != id_count) {
    call.fail("lengths adds up to ", total, ", expected the number of ids, ", id_count);
  }
  return parts;
}

template <class Int>
std::vector<FeatureBags> split_by_offsets(const Call& call, const Int* offsets, int64_t entries,
                                          bool has_end, int64_t features, int64_t id_count) {
  if (entries == 0 && (has_end || id_count > 0))
    call.fail("offsets is empty, expected it to start at 0");
  if (entries > 0 && offsets[0] != 0) call.fail("offsets[0] is ", offsets[0], ", expected 0");
  auto parts = split(
      call, has_end ? entries - 1 : entries, features, id_count,
      [=](int64_t bag, int64_t) { return bag + 1 < entries ? offsets[bag + 1] : id_count; },
      [&](int64_t bag, int64_t start) {
        call.fail("offsets[", bag + 1, "] is ", offsets[bag + 1], ", expected ", start, " to ",
                  id_count, ": offsets never fall, and end at the number of ids");
      });
  if (has_end && offsets[entries - 1] != id_count) {
    call.fail("offsets ends at ", offsets[entries - 1], ", expected the number of ids, ", id_count);
  }
  return parts;
}

}  // namespace

std::vector<FeatureBags> split_bags(const Call& call, const FeatureBatch& batch, int64_t features) {
  const int64_t id_count = batch.ids.size();
  if (batch.format == BagFormat::rows) {
    call.expect_rank("ids", batch.ids, 2);
    const int64_t length = batch.ids.shape()[1];
    return split(
        call, batch.ids.shape()[0], features, id_count,
        [=](int64_t, int64_t start) { return start + length; }, [](int64_t, int64_t) {});
  }
  const bool by_lengths = batch.format == BagFormat::lengths;
  const std::string_view name = by_lengths ? "lengths" : "offsets";
  call.expect_rank("ids", batch.ids, 1);
  call.expect_ids(name, batch.bags);
  call.expect_rank(name, batch.bags, 1);
  const Tensor host = batch.bags.to({}).contiguous();
  const auto split_by = [&](const auto* entries) {
    return by_lengths ? split_by_lengths(call, entries, host.size(), features, id_count)
                      : split_by_offsets(call, entries, host.size(),
                                         batch.format == BagFormat::offsets, features, id_count);
  };
  return host.dtype() == DType::int32 ? split_by(host.data<int32_t>())
                                      : split_by(host.data<int64_t>());
}

std::optional<BagScreening> plan_screening(const Call& call, const FeatureBatch& batch,
                                           int64_t features) {
  const bool by_rows = batch.format == BagFormat::rows;
  const Tensor& given = batch.bags;
  if (batch.ids.rank() != (by_rows ? 2 : 1)) return {};
  if (!by_rows && (given.rank() != 1 || !is_integer(given.dtype()) || given.device() != call.device())) {
    return {};
  }
  const int64_t bags =
      by_rows ? batch.ids.shape()[0] : given.size() - (batch.format == BagFormat::offsets ? 1 : 0);
  if (bags < 0 || bags % features != 0 || (bags == 0 && batch.ids.size() > 0)) return {};
  return call.run([&](auto&&...) {
    return BagScreening{batch.format, by_rows ? Tensor() : given.contiguous(),
                        Tensor::empty({bags + 1}, DType::int64, call.device())};
  });
}

std::vector<FeatureBags> window_bags(const Tensor& offsets, int64_t id_count, int64_t features) {
  const int64_t each = (offsets.size() - 1) / features;
  std::vector<FeatureBags> parts;
  parts.reserve(static_cast<size_t>(features));
  for (int64_t feature = 0; feature < features; ++feature) {
    const int64_t start = feature * each * offsets.strides()[0];
    parts.push_back({0, id_count, offsets.view({each + 1}, offsets.strides(), start), id_count});
  }
  return parts;
}

}  // namespace rowkit
