#include "conformance/conformance.h"

#include <algorithm>
#include <cctype>

#include "core/backend.h"

namespace rowkit::test {
namespace {

constexpr int kMostThreads = 7;

std::vector<DType> dtypes_of(Over over) {
  using enum DType;
  switch (over) {
    case Over::float32:
      return {float32};
    case Over::halves:
      return {float16, bfloat16};
    case Over::floats:
      return {float32, bfloat16, float16, float64};
    case Over::integers:
      return {int32, int64};
    case Over::numbers:
      return {float32, bfloat16, float16, float64, int32, int64};
    case Over::all_dtypes:
      break;
  }
  return {kDTypes.begin(), kDTypes.end()};
}

std::string test_name() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return std::string(test.test_suite_name()) + test.name();
}

/// The back end's refusal of an optional primitive, if it has one. Any other error is a failure.
std::optional<std::string> refusal(Needs needs) {
  if (needs == Needs::nothing || Conformance::device().is_cpu()) return {};
  const SparseRows rows(Conformance::ids({1, 0, 1}), Conformance::ones({3, 2}), 2);
  const Tensor table = Conformance::ones({2, 2});
  std::string_view primitive;
  try {
    if (needs == Needs::pool || needs == Needs::pool_and_update) {
      const Tensor offsets = Conformance::ids({0, 2, 3});
      primitive = "pool";
      (void)pooled_weights_grad(pooled_lookup(table, rows.rows(), offsets), table, rows.rows(),
                                offsets);
    }
    primitive = "merge_rows";
    if (needs != Needs::update_rows) (void)rows.merged();
    primitive = "update_rows";
    if (needs == Needs::update_rows || needs == Needs::pool_and_update)
      optim::SGD(table).step(rows);
  } catch (const DeviceError& error) {
    if (std::string(error.what()).find(primitive) == std::string::npos) throw;
    return error.what();
  }
  return {};
}

}  // namespace

Settings& settings() {
  static Settings chosen;
  return chosen;
}

std::vector<Variant> variants(const Coverage& coverage) {
  const std::vector<DType> dtypes = dtypes_of(coverage.over);
  const auto targets = settings().device.is_cpu() ? simd_targets() : std::vector<std::string>(1);
  std::vector<Variant> result;
  for (size_t target = 0; target < targets.size(); ++target) {
    for (size_t i = 0; i < dtypes.size(); ++i) {
      if (coverage.thinned && target > 0 && i != (target - 1) % dtypes.size()) continue;
      result.push_back({targets[target], dtypes[i], coverage.needs});
    }
  }
  return result;
}

std::ostream& operator<<(std::ostream& stream, const Variant& variant) {
  std::string target(variant.simd.empty() ? name_of(settings().device.kind) : variant.simd);
  std::ranges::replace_if(target, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return stream << target << "_" << name_of(variant.dtype);
}

Conformance::Conformance() : random_(test_name() + settings().seed) {}

void Conformance::SetUp() {
  const Variant& variant = GetParam();
  if (!variant.simd.empty()) set_simd_target(variant.simd);
  set_num_threads(1);
  if (!device().is_cpu() && !backend_of(device()).supports(dtype())) {
    GTEST_SKIP() << to_string(device()) << " has no " << name_of(dtype());
  }
  if (const auto reason = refusal(variant.needs)) GTEST_SKIP() << *reason;
}

Tensor Conformance::tensor(const Dims& shape, const std::vector<double>& values) {
  return put({dtype(), shape, values});
}

Tensor Conformance::ids(const std::vector<int64_t>& values) {
  return Tensor::from(values).to(device());
}

Placed Conformance::place(const Array& array, Layout layout, Role role) {
  return {array, device(), layout, role, random_};
}

Layout Conformance::any_layout() {
  return random_.one_in(2) ? Layout::contiguous : random_.pick(kLayouts);
}

void Conformance::with_inputs(const std::vector<Array>& inputs, bool varied,
                              const std::function<void(const Tensors&)>& call) {
  const int64_t threads = varied ? random_.between(2, kMostThreads) : 1;
  std::string trace = std::to_string(threads) + " threads";
  std::vector<Placed> placed;
  Tensors tensors;
  for (const Array& input : inputs) {
    placed.push_back(place(input, varied ? any_layout() : Layout::contiguous, Role::input));
    tensors.push_back(placed.back().tensor());
    trace.append("; ") += placed.back().description();
  }
  SCOPED_TRACE(trace);
  set_num_threads(threads);
  try {
    call(tensors);
  } catch (const Error& error) {
    ADD_FAILURE() << "threw: " << error.what();
  }
  for (const Placed& input : placed) EXPECT_TRUE(input.unchanged()) << input.description();
}

void Conformance::check(const std::vector<Array>& inputs, const std::vector<Array>& want,
                        const std::function<Tensors(const Tensors&)>& call) {
  // One failure says enough, and a broken kernel would print thousands.
  if (HasFailure()) return;
  Tensors first;
  with_inputs(inputs, false, [&](const Tensors& tensors) {
    first = call(tensors);
    ASSERT_EQ(first.size(), want.size());
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(first[i].device() == device());
      EXPECT_TRUE(matches(first[i], want[i])) << "result " << i;
    }
  });
  if (HasFailure()) return;
  with_inputs(inputs, true, [&](const Tensors& tensors) {
    const Tensors again = call(tensors);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(same_bits(again[i], first[i])) << "result " << i;
    }
  });
}

void Conformance::check_with_out(const std::vector<Array>& inputs, const Array& want,
                                 const std::function<Tensor(const Tensors&, const Out&)>& call) {
  Tensor fresh;
  check(inputs, {want}, [&](const Tensors& tensors) {
    fresh = call(tensors, {});
    return Tensors{fresh};
  });
  if (HasFailure()) return;
  const Placed out = place(filled(want.dtype, want.shape, 99), any_layout(), Role::output);
  SCOPED_TRACE("out " + out.description());
  with_inputs(inputs, true, [&](const Tensors& tensors) {
    EXPECT_EQ(call(tensors, out.tensor()).data(), out.tensor().data());
    EXPECT_TRUE(same_bits(out.snapshot(), fresh));
    EXPECT_TRUE(out.guards_intact());
  });
}

}  // namespace rowkit::test
