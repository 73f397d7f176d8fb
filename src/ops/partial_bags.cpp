#include "ops/partial_bags.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/memory.h"

namespace rowkit::exchange {
namespace {

/// What a table's features add up to.
struct TableUse {
  int64_t ids = 0;
  int64_t bags = 0;
  int64_t distinct = 0;
  bool only_sums = true;
  bool has_max = false;
  /// Whether its owners are to sum its bags.
  bool partial = false;
};

class Requester {
 public:
  explicit Requester(const RoutedBags& batch)
      : batch_(batch),
        shards_(std::ssize(batch.edges[0]) - 1),
        bags_(batch.cuts[0].offsets.size() - 1),
        uses_(batch.tables.size()) {
    for (size_t i = 0; const Feature& feature : batch.features) {
      TableUse& use = uses_[feature.table];
      first_bags_.push_back(use.bags);
      use.ids += batch.cuts[i++].id_count;
      use.bags += bags_;
      use.only_sums &= feature.mode == PoolMode::sum;
      use.has_max |= feature.mode == PoolMode::max;
    }
    for (int64_t part = 0; part < parts(); ++part) use_of(part).distinct += distinct_in(part);
    for (size_t i = 0; i < uses_.size(); ++i) uses_[i].partial = saves(batch.tables[i], uses_[i]);
    // A mean of partial sums takes weights, beside which every feature must be a sum.
    if (!std::ranges::all_of(uses_, [](auto& use) { return use.partial || use.only_sums; })) {
      for (TableUse& use : uses_) use.partial &= use.only_sums;
    }
  }

  bool is_of_use() const { return std::ranges::any_of(uses_, &TableUse::partial); }

  Request request() const {
    Request request;
    std::vector<int64_t> starts{0};
    for (int64_t part = 0; part < parts(); ++part) {
      const TableUse& use = use_of(part);
      request.counts.rows.push_back(use.partial ? use.bags : distinct_in(part));
      starts.push_back(starts.back() + request.counts.rows.back());
    }
    int64_t most_words = 1;
    for (const TableUse& use : uses_) {
      most_words += use.partial ? shards_ * (use.bags + 1) + use.ids : use.distinct;
    }

    const Tensor words = Tensor::empty({most_words}, DType::int64);
    auto* next = words.data<int64_t>();
    for (int64_t part = 0; part < parts(); ++part) {
      const int64_t* const rows = batch_.distinct.rows.data<int64_t>();
      int64_t* const end = use_of(part).partial ? write_bags(part, next)
                                                : std::copy_n(rows + batch_.distinct.starts[part],
                                                              distinct_in(part), next);
      request.counts.words.push_back(end - next);
      next = end;
    }
    request.words = words.view({next - words.data<int64_t>()}, words.strides());
    const Tensor offsets = Tensor::empty({std::ssize(batch_.features) * bags_ + 1}, DType::int64);
    request.positions = place(starts, offsets.data<int64_t>());
    request.offsets = offsets;
    if (std::ranges::any_of(uses_, [](auto& use) { return use.partial && !use.only_sums; })) {
      request.weights = batch_.tables[0].dtype() == DType::float32 ? weights<float>(offsets)
                                                                   : weights<double>(offsets);
    }
    return request;
  }

 private:
  int64_t tables() const { return std::ssize(uses_); }
  int64_t parts() const { return shards_ * tables(); }
  TableUse& use_of(int64_t part) { return uses_[part % tables()]; }
  const TableUse& use_of(int64_t part) const { return uses_[part % tables()]; }
  int64_t distinct_in(int64_t part) const {
    return batch_.distinct.starts[part + 1] - batch_.distinct.starts[part];
  }

  /// Distinct rows give the very bits of one process, so they stay unless the saving is felt.
  bool saves(const Tensor& table, const TableUse& use) const {
    constexpr int64_t kLeastSaving = int64_t{128} << 10;
    // A 16-bit sum is rounded only once.
    if (use.has_max || compute_dtype(table.dtype()) != table.dtype()) return false;
    const int64_t there_and_back = 2 * table.shape()[1] * size_of(table.dtype());
    const int64_t word = size_of(DType::int64);
    const int64_t by_rows = use.distinct * (word + there_and_back);
    const int64_t by_bags = use.ids * word + shards_ * use.bags * (word + there_and_back);
    return by_rows - by_bags >= std::max(kLeastSaving, by_rows / 4);
  }

  /// Calls `visit(bag, begin, end)` with the ids of each of a feature's bags.
  template <class Visit>
  void for_each_bag(size_t feature, const Visit& visit) const {
    const FeatureBags& cut = batch_.cuts[feature];
    const auto* const offsets = cut.offsets.data<int64_t>();
    const auto walk = [&](const auto* ids) {
      for (int64_t bag = 0; bag < bags_; ++bag)
        visit(bag, ids + offsets[bag], ids + offsets[bag + 1]);
    };
    batch_.ids.dtype() == DType::int32 ? walk(batch_.ids.data<int32_t>() + cut.first_id)
                                       : walk(batch_.ids.data<int64_t>() + cut.first_id);
  }

  /// Writes the offsets and then the ids of a part, and returns their end. It may write one more.
  int64_t* write_bags(int64_t part, int64_t* offsets) const {
    const int64_t table = part % tables();
    const int64_t low = batch_.edges[table][part / tables()];
    const auto height = static_cast<uint64_t>(batch_.edges[table][part / tables() + 1] - low);
    int64_t* const kept = offsets + uses_[table].bags + 1;
    *offsets = 0;
    for (size_t i = 0; i < batch_.features.size(); ++i) {
      if (batch_.features[i].table != table) continue;
      const int64_t padding = batch_.segments[i].padding;
      for_each_bag(i, [&, low, height, padding](int64_t, const auto* id, const auto* end) {
        int64_t count = *offsets;
        for (; id != end; ++id) {
          const int64_t value = *id;
          const auto row = static_cast<uint64_t>(kept[count] = value - low);
          count += static_cast<int>(row < height) & static_cast<int>(value != padding);
        }
        *++offsets = count;
      });
    }
    return kept + *offsets;
  }

  /// Where each distinct row of a table that is not partial lies now, and then the padding id.
  Scratch<int64_t> moved_positions(const std::vector<int64_t>& starts) const {
    const std::vector<int64_t>& before = batch_.distinct.starts;
    Scratch<int64_t> moved(before.back() + 1);
    for (int64_t part = 0; part < parts(); ++part) {
      if (!use_of(part).partial)
        std::iota(&moved[before[part]], &moved[before[part + 1]], starts[part]);
    }
    moved[before.back()] = starts.back();
    return moved;
  }

  /// Writes the offsets of the bags that pool the answers, and returns their ids. `starts` is where
  /// each part of the answers starts.
  Tensor place(const std::vector<int64_t>& starts, int64_t* offsets) const {
    int64_t count = 0;
    for (const TableUse& use : uses_) count += use.partial ? shards_ * use.bags : use.ids;
    Tensor all = Tensor::empty({count}, DType::int64);
    auto* const positions = all.data<int64_t>();
    *offsets = 0;
    const Scratch<int64_t> moved = moved_positions(starts);
    for (size_t i = 0; i < batch_.features.size(); ++i, offsets += bags_) {
      const int64_t table = batch_.features[i].table;
      const FeatureBags& cut = batch_.cuts[i];
      const int64_t first = *offsets;
      if (uses_[table].partial) {
        for (int64_t bag = 0, next = first; bag < bags_; offsets[++bag] = next) {
          for (int64_t part = table; part < parts(); part += tables()) {
            positions[next++] = starts[part] + first_bags_[i] + bag;
          }
        }
        continue;
      }
      const int64_t* const before = batch_.distinct.positions.data<int64_t>() + cut.first_id;
      std::transform(before, before + cut.id_count, positions + first,
                     [&](int64_t position) { return moved[position]; });
      const auto* const own = cut.offsets.data<int64_t>();
      std::transform(own, own + bags_ + 1, offsets, [=](int64_t offset) { return first + offset; });
    }
    return all;
  }

  /// What turns each bag's sum into the result of its mode.
  template <class T>
  Tensor weights(const Tensor& offsets) const {
    Tensor all = Tensor::empty({offsets.data<int64_t>()[offsets.size() - 1]}, dtype_of<T>());
    std::fill_n(all.data<T>(), all.size(), T{1});
    for (size_t i = 0; i < batch_.features.size(); ++i) {
      const PoolMode mode = batch_.features[i].mode;
      if (mode == PoolMode::sum) continue;
      T* const first = all.data<T>() + offsets.data<int64_t>()[i * bags_];
      for_each_bag(i, [&](int64_t bag, const auto* begin, const auto* end) {
        const int64_t count = end - begin - std::count(begin, end, batch_.segments[i].padding);
        const auto size = static_cast<T>(std::max<int64_t>(count, 1));
        std::fill_n(first + bag * shards_, shards_,
                    1 / (mode == PoolMode::mean ? size : std::sqrt(size)));
      });
    }
    return all;
  }

  const RoutedBags& batch_;
  int64_t shards_;
  /// Of each feature.
  int64_t bags_;
  std::vector<TableUse> uses_;
  /// For each feature, where its bags start among those of its table.
  std::vector<int64_t> first_bags_;
};

}  // namespace

std::optional<Request> request_partial_sums(const RoutedBags& batch) {
  const Requester requester(batch);
  return requester.is_of_use() ? std::optional(requester.request()) : std::nullopt;
}

}  // namespace rowkit::exchange
