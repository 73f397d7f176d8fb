// Seeded test data. The generator is our own, so a seed means the same with any standard library.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "support/array.h"

namespace rowkit::test {

/// Inner dimensions on each side of the sizes at which a kernel changes its method.
inline constexpr std::array<int64_t, 17> kWidths{1,  2,  3,  4,   5,   7,   15,   16,  17,
                                                 33, 50, 64, 100, 129, 768, 2100, 5000};

enum class IdOrder : uint8_t { uniform, skewed, ascending, descending, all_equal };
inline constexpr std::array kIdOrders{IdOrder::uniform, IdOrder::skewed, IdOrder::ascending,
                                      IdOrder::descending, IdOrder::all_equal};

class Random {
 public:
  explicit Random(std::string_view seed);

  /// In [0, limit).
  int64_t below(int64_t limit);
  /// In [low, high].
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }
  auto pick(const auto& items) { return items[below(std::ssize(items))]; }
  void shuffle(std::vector<double>& values);

  /// Of any rank up to `max_rank`, at times with a dimension of 0, and of a few thousand elements
  /// at most.
  Dims shape(int max_rank = kMaxRank);
  /// `shape` with some of its dimensions set to 1.
  Dims narrowed(Dims shape);

  /// Values whose sums depend on their order, or small whole numbers for a dtype that is no float.
  Array reals(DType dtype, const Dims& shape);
  /// Small whole numbers other than 0, whose sums are exact.
  Array wholes(DType dtype, const Dims& shape);
  /// Either of those, at times repeated along some dimensions, which lets a layout use stride 0.
  Array array(DType dtype, const Dims& shape);

  /// In [0, height), as int64 or, at times, as int32 if they fit.
  Array ids(const Dims& shape, int64_t height, IdOrder order = IdOrder::uniform);

 private:
  uint64_t next();
  /// In [0, 1).
  double fraction();

  uint64_t state_ = 0;
};

}  // namespace rowkit::test
