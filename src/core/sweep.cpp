#include "core/sweep.h"

#include <cstdlib>
#include <utility>

namespace rowkit {

bool continues(const Axis& outer, const Axis& inner) {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (outer.stride[slot] != inner.stride[slot] * inner.extent) return false;
  }
  return true;
}

void join_neighbours(Axes& axes) {
  int last = 0;
  for (int i = 1; i < axes.size(); ++i) {
    if (continues(axes[last], axes[i])) {
      axes[last] = {axes[last].extent * axes[i].extent, axes[i].stride};
    } else {
      axes[++last] = axes[i];
    }
  }
  axes.truncate(last + 1);
}

void simplify(Axes& axes) {
  const auto step = [&](int i) { return std::abs(axes[i].stride[kOut]); };
  for (int i = 1; i < axes.size(); ++i) {
    for (int j = i; j > 0 && step(j - 1) < step(j); --j) std::swap(axes[j - 1], axes[j]);
  }
  join_neighbours(axes);
}

}  // namespace rowkit
