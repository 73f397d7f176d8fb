#include "backends/cpu/copy_plan.h"

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

#include "backends/cpu/blocks.h"

namespace rowkit::cpu {

CopyPlan::CopyPlan(const Loops& loops, int64_t element) {
  if (!plan_picks(loops, element) && !plan_transposition(loops, element))
    plan_pieces(loops, element);
}

bool CopyPlan::plan_picks(const Loops& loops, int64_t element) {
  constexpr int64_t kWorthPlanning = 4 * Picks::kMostBytes;
  if (loops.empty() || loops.back().extent * loops.back().to_stride < kWorthPlanning) return false;
  // What `plan_pieces` would move at a time.
  const bool has_runs = loops[0].from_stride == element || loops[0].from_stride == 0;
  const int64_t plain = has_runs ? loops[0].extent * element : element;
  if (plain >= kLineBytes || element_packer(element, loops[0].from_stride) != nullptr) return false;
  int64_t unit = element;
  for (const Loop& loop : loops) unit |= loop.from_stride;
  picker_ = picker(unit);

  // A piece is some whole loops, and a few steps of the next, along which the kernel then runs.
  int64_t piece = element;
  int64_t window = element;
  std::iota(picks_.places.begin(), picks_.places.begin() + element, uint8_t{0});
  for (const Loop* loop = loops.begin(); loop != loops.end(); ++loop) {
    const auto [extent, to_stride, stride] = *loop;
    if (to_stride != piece || stride < 0 || stride > picker_.window_bytes) return false;
    int64_t steps = std::min(extent, Picks::kMostBytes / piece);
    if (stride > 0) steps = std::min(steps, (picker_.window_bytes - window) / stride + 1);
    // Where possible a piece is whole lines, so that the stores stay aligned.
    const int64_t whole = kLineBytes / std::gcd(piece, kLineBytes);
    if (steps < extent && steps > whole) steps -= steps % whole;
    for (int64_t i = piece; i < steps * piece; ++i)
      picks_.places[i] = static_cast<uint8_t>(picks_.places[i - piece] + stride);
    window += (extent - 1) * stride;
    piece *= steps;
    if (steps == extent) continue;
    if (piece < std::max(3 * plain, kLineBytes / 2) || extent * to_stride < kWorthPlanning / 2)
      return false;
    picks_.to_bytes = extent * to_stride;
    picks_.from_bytes = window;
    std::fill(picks_.places.begin() + piece, picks_.places.end(), uint8_t{0});
    picks_.piece_bytes = piece;
    picks_.from_stride = steps * stride;
    loops_ = Loops(std::span(loop + 1, loops.end()));
    kernel_ = Kernel::pick;
    return true;
  }
  return false;
}

bool CopyPlan::plan_transposition(const Loops& loops, int64_t element) {
  if (loops.size() < 2 || loops[0].from_stride == 0) return false;
  std::bitset<size_t{2} * kMaxRank> taken;
  // A run that both arrays have moves as one wider element.
  if (loops[0].from_stride == element) {
    if (loops[0].to_stride != element || loops[0].extent * element > 8) return false;
    element *= loops[0].extent;
    taken.set(0);
  }

  // A row of either matrix is as many loops as lie end to end in its array. Each element of it
  // belongs to one row of the other matrix.
  const auto lengthen = [&](int64_t Loop::* own, int64_t Loop::* other,
                            std::vector<int64_t>& rows) {
    constexpr size_t kLongEnough = 64;
    for (int i = 0; i < loops.size() && rows.size() < kLongEnough; ++i) {
      if (taken[i] || loops[i].*own != std::ssize(rows) * element) continue;
      taken.set(i);
      extend(rows, loops[i].extent, loops[i].*other);
      return true;
    }
    return false;
  };
  from_rows_.assign(1, 0);
  to_rows_.assign(1, 0);
  const auto lengthen_source = [&] {
    return lengthen(&Loop::from_stride, &Loop::to_stride, to_rows_);
  };
  const auto lengthen_target = [&] {
    return lengthen(&Loop::to_stride, &Loop::from_stride, from_rows_);
  };
  if (!lengthen_source()) return false;
  // A loop that could serve either goes to the shorter, which limits the width of the vectors.
  for (bool longer = true; longer;) {
    longer = (from_rows_.size() < to_rows_.size() && lengthen_target()) || lengthen_source() ||
             lengthen_target();
  }
  transpose_ = transposer(element, {from_rows_, to_rows_});
  if (transpose_ == nullptr) return false;
  for (int i = 0; i < loops.size(); ++i) {
    if (!taken[i]) loops_.push_back(loops[i]);
  }
  kernel_ = Kernel::transpose;
  return true;
}

void CopyPlan::plan_pieces(const Loops& loops, int64_t element) {
  const Loop* inner = loops.begin();
  const Loop* const end = loops.end();
  const bool writes_run = inner != end && inner->to_stride == element;
  const bool fills = writes_run && inner->from_stride == 0;
  pieces_ = {1, element, 0, 0};
  if (fills || (writes_run && inner->from_stride == element)) pieces_.bytes *= (inner++)->extent;
  move_ = fills ? piece_filler(element, pieces_.bytes) : piece_copier(pieces_.bytes);

  // The kernel takes the loop that reads most closely, among those long enough to be worth a call.
  static constexpr int64_t kWorthACall = 16;
  const Loop* chosen = std::max_element(inner, end, [](const Loop& a, const Loop& b) {
    return std::pair(std::min(a.extent, kWorthACall), -std::abs(a.from_stride)) <
           std::pair(std::min(b.extent, kWorthACall), -std::abs(b.from_stride));
  });
  if (writes_run && inner == loops.begin() && inner->extent >= kWorthACall) {
    if (const MovePieces pack = element_packer(element, inner->from_stride)) {
      move_ = pack;
      chosen = inner;
    }
  }
  if (chosen != end)
    pieces_ = {chosen->extent, pieces_.bytes, chosen->to_stride, chosen->from_stride};
  for (; inner != end; ++inner) {
    if (inner != chosen) loops_.push_back(*inner);
  }
}

void CopyPlan::run(int loops, std::byte* to, Run from) const {
  if (loops == 0) {
    if (kernel_ == Kernel::move) return move_(to, from, pieces_);
    if (kernel_ == Kernel::pick) return picker_.pick(to, from, picks_);
    return transpose_(to, from, {from_rows_, to_rows_});
  }
  const auto [extent, to_stride, from_stride] = loops_[loops - 1];
  for (int64_t i = 0; i < extent; ++i) run(loops - 1, to + i * to_stride, from + i * from_stride);
}

}  // namespace rowkit::cpu
