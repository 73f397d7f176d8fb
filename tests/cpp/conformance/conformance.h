// The fixture of the conformance suite. Each test runs once for every SIMD target of the CPU, or
// for the device of a loaded back end, and for every dtype that its suite names.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "rowkit/rowkit.h"
#include "support/array.h"
#include "support/expect.h"
#include "support/placed.h"
#include "support/random.h"
#include "support/reference.h"

namespace rowkit::test {

/// What the command line chose.
struct Settings {
  Device device;
  std::string seed;
};
Settings& settings();

enum class Over : uint8_t { float32, halves, floats, integers, numbers, all_dtypes };

/// Primitives that a back end may refuse, which skips the suite. Pooling takes `pool`, `pool_dots`
/// and `merge_rows`.
enum class Needs : uint8_t { nothing, merge_rows, update_rows, pool, pool_and_update };

struct Coverage {
  Over over = Over::float32;
  Needs needs = Needs::nothing;
  /// For costly tests: the best SIMD target runs every dtype, and each other target only one.
  bool thinned = false;
};

struct Variant {
  /// Empty on a device other than the CPU.
  std::string simd;
  DType dtype = DType::float32;
  Needs needs = Needs::nothing;
};

std::vector<Variant> variants(const Coverage& coverage);
std::ostream& operator<<(std::ostream& stream, const Variant& variant);

using Tensors = std::vector<Tensor>;
using Out = std::optional<Tensor>;

class Conformance : public testing::TestWithParam<Variant> {
 public:
  static Device device() { return settings().device; }
  static DType dtype() { return GetParam().dtype; }
  /// Seeded by the test's full name.
  Random& random() { return random_; }

  Array draw(const Dims& shape) { return random_.array(dtype(), shape); }
  static Tensor put(const Array& array) { return to_tensor(array, device()); }
  static Tensor tensor(const Dims& shape, const std::vector<double>& values);
  static Tensor ones(const Dims& shape) { return put(filled(dtype(), shape, 1)); }
  static Tensor ids(const std::vector<int64_t>& values);
  Placed place(const Array& array, Layout layout, Role role);

  /// On contiguous inputs and one thread, `call` gives `want`. On other layouts and thread counts
  /// it gives the same bits. It never changes an input.
  void check(const std::vector<Array>& inputs, const std::vector<Array>& want,
             const std::function<Tensors(const Tensors&)>& call);
  /// The same, and `call` also writes those bits, and nothing else, to an `out` of any layout.
  void check_with_out(const std::vector<Array>& inputs, const Array& want,
                      const std::function<Tensor(const Tensors&, const Out&)>& call);

 protected:
  Conformance();
  void SetUp() override;

 private:
  /// Runs `call` on placed inputs, and adds their layouts to the report of any failure in it.
  void with_inputs(const std::vector<Array>& inputs, bool varied,
                   const std::function<void(const Tensors&)>& call);
  /// Contiguous in half of the draws, because the fast paths need that of several arrays at once.
  Layout any_layout();

  Random random_;
};

}  // namespace rowkit::test

/// Declares a suite; the arguments after its name are the fields of a Coverage.
#define CONFORMANCE_SUITE(name, ...)                                           \
  using name = Conformance;                                                    \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(variants({__VA_ARGS__})), \
                           testing::PrintToStringParamName())
