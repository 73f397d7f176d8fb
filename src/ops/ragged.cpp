#include "rowkit/ragged.h"

#include <algorithm>
#include <utility>

#include "core/message.h"

namespace rowkit {

Ragged::Ragged(Tensor values, Lod lod) : values_(std::move(values)), lod_(std::move(lod)) {
  if (values_.rank() == 0) fail<ValueError>("Ragged: values has rank 0, expected 1 or more");
  int64_t items = values_.shape()[0];
  for (size_t level = lod_.size(); level-- > 0;) {
    const std::vector<int64_t>& offsets = lod_[level];
    const auto refuse = [&](const auto&... parts) {
      fail<ValueError>("Ragged: lod[", level, "] ", parts...);
    };
    if (offsets.empty()) refuse("is empty, expected it to start at 0");
    if (offsets.front() != 0) refuse("starts at ", offsets.front(), ", expected 0");
    if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
      refuse("falls from ", fall[-1], " to ", *fall, ", expected offsets that never fall");
    }
    if (offsets.back() != items) refuse("ends at ", offsets.back(), ", expected ", items);
    items = std::ssize(offsets) - 1;
  }
}

}  // namespace rowkit
