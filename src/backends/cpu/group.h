// Sorts a list of ids into runs of equal ones, keeping the order within each run.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/keys.h"
#include "backends/cpu/simd/sum_terms.h"
#include "backends/cpu/term_list.h"
#include "core/memory.h"

namespace rowkit::cpu {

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

/// The runs of the ids within one of `ranges` ranges.
Runs group_ids(const TermList& list, const KeyRange& range, int64_t ranges);

}  // namespace rowkit::cpu
