// Lists and pins the SIMD target.
#include <hwy/highway.h>

#include <atomic>

#include "core/message.h"
#include "rowkit/runtime.h"

namespace rowkit {
namespace {

/// Highway gives each target a bit; a lower bit is a better target.
int64_t best_of(int64_t targets) { return targets & -targets; }

/// 0 while none is pinned.
std::atomic<int64_t> pinned = 0;

/// Asking Highway what the processor supports also resets its choice of target.
int64_t known_targets() {
  static const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  return targets;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (int64_t left = known_targets(); left != 0; left &= left - 1) {
    names.emplace_back(hwy::TargetName(best_of(left)));
  }
  return names;
}

std::string simd_target() {
  return hwy::TargetName(pinned != 0 ? pinned.load() : best_of(known_targets()));
}

void set_simd_target(std::string_view name) {
  for (int64_t left = known_targets(); left != 0; left &= left - 1) {
    if (name == hwy::TargetName(best_of(left))) {
      pinned = best_of(left);
      hwy::GetChosenTarget().Update(pinned);
      return;
    }
  }
  fail<ValueError>("set_simd_target: expected one of ", joined(simd_targets()), ", got ", name);
}

}  // namespace rowkit
