#include "ops/bags.h"

#include <optional>
#include <utility>

#include "core/parallel.h"

namespace rowkit {
namespace {

/// Writes the offsets of some bags, with no branch on them. Returns their total, and the bits of
/// all their lengths: a bound on the longest, or negative if a length or a running total is.
template <class LengthOf>
std::pair<int64_t, int64_t> add_up(LengthOf length_of, int64_t first, int64_t count,
                                   uint64_t* offsets) {
  uint64_t total = offsets[0] = 0;
  int64_t lengths = 0;
  uint64_t totals = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = length_of(first + i);
    lengths |= length;
    totals |= offsets[i + 1] = total += static_cast<uint64_t>(length);
  }
  return {static_cast<int64_t>(total), static_cast<int64_t>(totals) < 0 ? -1 : lengths};
}

/// `length_of(bag)` gives a bag's length, negative if its entry is bad. Returns none in that case,
/// or if the lengths do not add up to `id_count`.
template <class LengthOf>
std::optional<std::vector<FeatureBags>> split(const Call& call, int64_t bags, int64_t features,
                                              int64_t id_count, const LengthOf& length_of) {
  if (bags % features != 0) {
    call.fail("there are ", bags, " bags, expected as many for each of ", features, " features");
  }
  const int64_t each = bags / features;
  const Tensor all = Tensor::empty({features, each + 1}, DType::int64);
  std::vector<FeatureBags> parts(static_cast<size_t>(features));
  constexpr int64_t kBagCost = 32;
  parallel_ranges(features, threads_for(bags * kBagCost), [&](int64_t begin, int64_t end) {
    for (int64_t feature = begin; feature < end; ++feature) {
      Tensor offsets = all.view({each + 1}, {all.strides()[1]}, feature * all.strides()[0]);
      const auto [total, bits] = add_up(length_of, feature * each, each, offsets.data<uint64_t>());
      parts[static_cast<size_t>(feature)] = {0, total, std::move(offsets), bits};
    }
  });
  int64_t first = 0;
  for (FeatureBags& part : parts) {
    if (part.longest < 0 || part.id_count > id_count - first) return std::nullopt;
    part.first_id = first;
    part.offsets = part.offsets.to(call.device());
    first += part.id_count;
  }
  return first == id_count ? std::optional(std::move(parts)) : std::nullopt;
}

template <class Int>
std::vector<FeatureBags> split_by_lengths(const Call& call, const Int* lengths, int64_t bags,
                                          int64_t features, int64_t id_count) {
  if (auto parts = split(call, bags, features, id_count,
                         [=](int64_t bag) -> int64_t { return lengths[bag]; })) {
    return *std::move(parts);
  }
  int64_t total = 0;
  for (int64_t bag = 0; bag < bags; total += lengths[bag++]) {
    if (lengths[bag] >= 0 && lengths[bag] <= id_count - total) continue;
    call.fail("lengths[", bag, "] is ", lengths[bag], ", expected 0 to ", id_count - total,
              ", the number of ids that are left");
  }
  call.fail("lengths adds up to ", total, ", expected the number of ids, ", id_count);
}

template <class Int>
std::vector<FeatureBags> split_by_offsets(const Call& call, const Int* offsets, int64_t entries,
                                          bool has_end, int64_t features, int64_t id_count) {
  if (entries == 0 && (has_end || id_count > 0))
    call.fail("offsets is empty, expected it to start at 0");
  if (entries > 0 && offsets[0] != 0) call.fail("offsets[0] is ", offsets[0], ", expected 0");
  // A difference that wraps is caught all the same: the running total is the offset itself.
  const auto length_of = [=](int64_t bag) {
    const int64_t end = bag + 1 < entries ? offsets[bag + 1] : id_count;
    return static_cast<int64_t>(static_cast<uint64_t>(end) - static_cast<uint64_t>(offsets[bag]));
  };
  if (auto parts = split(call, has_end ? entries - 1 : entries, features, id_count, length_of))
    return *std::move(parts);
  for (int64_t i = 1; i < entries; ++i) {
    if (offsets[i] >= offsets[i - 1] && offsets[i] <= id_count) continue;
    call.fail("offsets[", i, "] is ", offsets[i], ", expected ", offsets[i - 1], " to ", id_count,
              ": offsets never fall, and end at the number of ids");
  }
  call.fail("offsets ends at ", offsets[entries - 1], ", expected the number of ids, ", id_count);
}

}  // namespace

void expect_features(const Call& call, int64_t tables, std::span<const Feature> features,
                     const FeatureBatch& batch) {
  if (features.empty()) call.fail("there are no features, expected at least one");
  if (batch.weights) {
    call.expect_values("weights", *batch.weights);
    call.expect_shape("weights", *batch.weights, batch.ids.shape());
  }
  for (size_t i = 0; i < features.size(); ++i) {
    if (const int64_t index = features[i].table; index < 0 || index >= tables) {
      call.fail("feature ", i, " names table ", index, ", expected one of ", tables);
    }
    if (batch.weights && features[i].mode != PoolMode::sum) {
      call.fail("weights are given, expected the mode sum");
    }
  }
}

std::vector<FeatureBags> split_bags(const Call& call, const FeatureBatch& batch, int64_t features) {
  const int64_t id_count = batch.ids.size();
  if (batch.format == BagFormat::rows) {
    call.expect_rank("ids", batch.ids, 2);
    const int64_t length = batch.ids.shape()[1];
    auto parts =
        split(call, batch.ids.shape()[0], features, id_count, [=](int64_t) { return length; });
    return std::move(parts).value_or(std::vector<FeatureBags>());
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
  if (!by_rows &&
      (given.rank() != 1 || !is_integer(given.dtype()) || given.device() != call.device())) {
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

std::vector<FeatureBags> window_bags(const FeatureBatch& batch, const Tensor& offsets,
                                     int64_t features) {
  const int64_t id_count = batch.ids.size();
  const int64_t longest = batch.format == BagFormat::rows ? batch.ids.shape()[1] : id_count;
  const int64_t each = (offsets.size() - 1) / features;
  std::vector<FeatureBags> parts;
  parts.reserve(static_cast<size_t>(features));
  for (int64_t feature = 0; feature < features; ++feature) {
    const int64_t start = feature * each * offsets.strides()[0];
    parts.push_back({0, id_count, offsets.view({each + 1}, offsets.strides(), start), longest});
  }
  return parts;
}

}  // namespace rowkit
