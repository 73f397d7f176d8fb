// Sorts a list of ids into runs of equal ones, keeping the order within each run.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/term_list.h"
#include "core/memory.h"

namespace rowkit::cpu {

/// The runs of the ids within one range.
struct Runs {
  int64_t count = 0;
  /// [count], ascending.
  Scratch<int64_t> rows;
  /// [count + 1]: where each run starts in `terms`.
  Scratch<int64_t> starts;
  /// The sources of the ids, run after run. The first of each run is marked.
  Scratch<TermRef> terms;

  int64_t term_count() const { return starts[count]; }
};

/// Consecutive ranges of ids, one for each of up to `threads` threads. Padding ids are left out.
std::vector<Runs> group_ids(const TermList& terms, int threads);

}  // namespace rowkit::cpu
