#include "backends/cpu/term_list.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/simd/sum.h"
#include "backends/cpu/table_rows.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

bool has_source_for_each_id(const RowTerms& part) {
  return !part.bags || part.bags->weights || part.winners;
}

int64_t count_sources(const RowTerms& part) {
  return has_source_for_each_id(part) ? part.ids.size() : part.values.shape()[0];
}

/// What share of its bag's row each id takes under the modes that divide.
double share_in_bag(const RowTerms& part, int64_t begin, int64_t end) {
  const PoolMode mode = part.bags ? part.bags->mode : PoolMode::sum;
  if (mode != PoolMode::mean && mode != PoolMode::sqrt) return 1;
  int64_t count = end - begin;
  if (part.padding != kNoPadding) {
    for (int64_t i = begin; i < end; ++i) {
      count -= static_cast<int>(id_at(part.ids.data(), part.ids.dtype(), i) == part.padding);
    }
  }
  const auto size = static_cast<double>(std::max<int64_t>(count, 1));
  return 1 / (mode == PoolMode::mean ? size : std::sqrt(size));
}

template <class Sum>
void scale_by_weights(TermSource* sources, const Tensor& weights) {
  const Scratch<Sum> wide(weights.size());
  sum_kernels(weights.dtype())
      .start(reinterpret_cast<std::byte*>(wide.data()), weights.data(), {}, weights.size());
  for (int64_t i = 0; i < weights.size(); ++i) sources[i].scale = wide[i];
}

}  // namespace

TermRows plain_rows(const Tensor& values) {
  const int64_t stride = values.strides()[0];
  const int64_t width = values.shape()[1];
  const int64_t row_bytes = width * size_of(values.dtype());

  return {.data = values.data(),
          .stride = stride,
          .sources = nullptr,
          .filters = nullptr,
          .width = width,
          .distance = prefetch_distance(row_bytes, stride == 0 ? 0 : values.bytes())};
}

TermList::TermList(const TableTerms& parts)
    : ids_(parts[0]->ids),
      height_(parts[0]->height),
      padding_(parts[0]->padding),
      dtype_(parts[0]->values.dtype()),
      rows_(plain_rows(parts[0]->values)) {
  const RowTerms& first = *parts[0];
  // Set only for a single list of bags, whose own offsets then say where its sources start.
  const Bags* only_bags = parts.size() == 1 && first.bags ? &*first.bags : nullptr;
  if (parts.size() == 1 && only_bags == nullptr) {
    source_count_ = ids_.size();
    merged_ = first.merged;
    return;
  }

  int64_t id_count = 0;
  int64_t sources = 0;
  int64_t value_bytes = 0;
  for (const RowTerms* part : parts) {
    id_count += part->ids.size();
    sources += count_sources(*part);
    value_bytes += part->values.bytes();
  }
  if (parts.size() > 1) join_ids(parts, id_count);
  if (!std::ranges::all_of(parts, [](auto* part) { return has_source_for_each_id(*part); })) {
    if (only_bags == nullptr) {
      joined_starts_ = Scratch<int64_t>(sources + 1);
      joined_starts_[sources] = id_count;
    }
    starts_ = only_bags == nullptr ? joined_starts_.data() : only_bags->offsets.data<int64_t>();
  }
  if (only_bags == nullptr || only_bags->mode != PoolMode::sum || only_bags->weights) {
    sources_ = Scratch<TermSource>(sources);
    rows_.sources = sources_.data();
    rows_.distance = prefetch_distance(rows_.width * size_of(dtype_), value_bytes);
  }
  if (std::ranges::any_of(parts, [](auto* part) { return part->winners.has_value(); })) {
    filters_ = Scratch<TermFilter>(sources);
    std::fill_n(filters_.data(), sources, TermFilter{});
    rows_.filters = filters_.data();
  }
  for (int64_t first_id = 0; const RowTerms* part : parts) {
    add_sources(*part, first_id);
    first_id += part->ids.size();
  }
}

const uint64_t* TermList::list_sources(int64_t begin, int64_t end, uint64_t* sources) const {
  if (starts_ == nullptr) return nullptr;
  int64_t source = std::upper_bound(starts_, starts_ + source_count_, begin) - starts_ - 1;
  for (int64_t at = begin; at < end; ++source) {
    // In whole groups, since bags of random lengths would make an exact loop mispredict.
    const int64_t stop = std::min(starts_[source + 1], end);
    do {
      std::fill_n(sources + (at - begin), kSourceOvershoot, static_cast<uint64_t>(source));
      at += kSourceOvershoot;
    } while (at < stop);
    at = stop;
  }
  return sources;
}

void TermList::join_ids(const TableTerms& parts, int64_t count) {
  ids_ = Tensor::empty({count}, DType::int64);
  padding_ = kNoPadding;
  auto* joined = ids_.data<int64_t>();
  for (const RowTerms* part : parts) {
    const auto append = [&](const auto* ids) {
      joined =
          std::transform(ids, ids + part->ids.size(), joined,
                         [padding = part->padding](int64_t id) { return id == padding ? -1 : id; });
    };
    if (part->ids.dtype() == DType::int32) append(part->ids.data<int32_t>());
    if (part->ids.dtype() == DType::int64) append(part->ids.data<int64_t>());
  }
}

void TermList::add_sources(const RowTerms& part, int64_t first_id) {
  const TermRows values = plain_rows(part.values);
  const int64_t first = source_count_;
  source_count_ += count_sources(part);
  const bool each_id = has_source_for_each_id(part);
  if (rows_.sources == nullptr) return;
  int64_t* starts = joined_starts_.data() == nullptr ? nullptr : &joined_starts_[first];
  if (each_id && starts != nullptr) std::iota(starts, starts + part.ids.size(), first_id);

  const int64_t* offsets = part.bags ? part.bags->offsets.data<int64_t>() : nullptr;
  for (int64_t row = 0; row < part.values.shape()[0]; ++row) {
    const int64_t begin = offsets == nullptr ? row : offsets[row];
    const int64_t end = offsets == nullptr ? row + 1 : offsets[row + 1];
    TermSource source{values.data + row * values.stride, 1};
    if (!each_id) {
      if (starts != nullptr) starts[row] = first_id + begin;
      source.scale = share_in_bag(part, begin, end);
      sources_[first + row] = source;
      continue;
    }
    for (int64_t i = begin; i < end; ++i) {
      sources_[first + i] = source;
      if (part.winners)
        filters_[first + i] = {part.winners->data() + row * part.winners->strides()[0], i - begin};
    }
  }
  if (!part.bags || !part.bags->weights) return;
  const auto scale = dtype_ == DType::float64 ? scale_by_weights<double> : scale_by_weights<float>;
  scale(&sources_[first], *part.bags->weights);
}

}  // namespace rowkit::cpu
