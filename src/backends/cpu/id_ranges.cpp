#include "backends/cpu/id_ranges.h"

#include <algorithm>

namespace rowkit::cpu {

std::vector<KeyRange> split_ids(const TermList& list, int threads) {
  const Tensor& ids = list.ids();
  KeyRange rest{ids.data(), list.padding(), 0, list.height(), bits_for(list.source_count())};
  std::vector<KeyRange> ranges;
  if (threads > 1) {
    const int64_t per_range = std::clamp<int64_t>(ids.size() / threads / 128, 16, 256);
    std::vector<int64_t> sample(static_cast<size_t>(per_range * threads));
    const int64_t step = ids.size() / std::ssize(sample);
    for (int64_t i = 0; int64_t& id : sample) id = id_at(ids.data(), ids.dtype(), step * i++);
    for (auto edge = sample.begin(); sample.end() - edge > per_range; edge += per_range) {
      std::nth_element(edge, edge + per_range, sample.end());
      if (edge[per_range] <= rest.low || edge[per_range] >= rest.high) continue;
      ranges.push_back(rest);
      rest.low = ranges.back().high = edge[per_range];
    }
  }
  if (rest.low < rest.high) ranges.push_back(rest);
  return ranges;
}

}  // namespace rowkit::cpu
