#include "support/expect.h"

#include <cmath>
#include <cstring>
#include <exception>
#include <string>
#include <utility>

#include "support/numbers.h"
#include "support/placed.h"

namespace rowkit::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

AssertionResult has_form(const Tensor& got, DType dtype, const Dims& shape) {
  if (got.dtype() == dtype && got.shape() == shape) return AssertionSuccess();
  return AssertionFailure() << "got " << name_of(got.dtype()) << " " << text_of(got.shape())
                            << ", not " << name_of(dtype) << " " << text_of(shape);
}

bool agrees(double got, const Array& want, size_t i) {
  const double value = want.values[i];
  if (std::isnan(value)) return std::isnan(got);
  const double nearest = round_to(want.dtype, value);
  if (want.slack.empty()) return got == nearest && std::signbit(got) == std::signbit(nearest);
  return got == nearest || (round_to(want.dtype, value - want.slack[i]) <= got &&
                            got <= round_to(want.dtype, value + want.slack[i]));
}

}  // namespace

AssertionResult matches(const Tensor& got, const Array& want) {
  if (auto form = has_form(got, want.dtype, want.shape); !form) return form;
  if (std::ssize(want.values) != got.size()) return AssertionFailure() << "a malformed expectation";
  const Tensor host = got.to({}).contiguous();
  const int64_t element = size_of(want.dtype);
  for (size_t i = 0; i < want.values.size(); ++i) {
    const double value = load(want.dtype, host.data() + i * element);
    if (agrees(value, want, i)) continue;
    return AssertionFailure() << "element " << i << " of " << text_of(want.shape) << " is " << value
                              << ", not " << want.values[i] << " within "
                              << (want.slack.empty() ? 0 : want.slack[i]);
  }
  return AssertionSuccess();
}

AssertionResult holds(const Tensor& got, const Dims& shape, std::vector<double> values) {
  return matches(got, {got.dtype(), shape, std::move(values)});
}

AssertionResult same_bits(const Tensor& a, const Tensor& b) {
  if (auto form = has_form(a, b.dtype(), b.shape()); !form) return form;
  const Tensor left = a.to({}).contiguous();
  const Tensor right = b.to({}).contiguous();
  if (a.size() == 0 || std::memcmp(left.data(), right.data(), a.bytes()) == 0) {
    return AssertionSuccess();
  }
  const int64_t element = size_of(a.dtype());
  int64_t at = 0;
  while (std::memcmp(left.data() + at, right.data() + at, element) == 0) at += element;
  return AssertionFailure() << "element " << at / element << " of " << text_of(a.shape()) << " is "
                            << load(a.dtype(), left.data() + at) << " in one and "
                            << load(a.dtype(), right.data() + at) << " in the other";
}

AssertionResult refuses(const std::function<void()>& call, const std::type_info& error,
                        std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const std::exception& thrown) {
    const std::string message = thrown.what();
    if (typeid(thrown) != error) {
      return AssertionFailure() << "threw " << typeid(thrown).name() << ": " << message;
    }
    for (const std::string_view word : words) {
      if (message.find(word) != std::string::npos) continue;
      return AssertionFailure() << "\"" << word << "\" is not in: " << message;
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was thrown";
}

}  // namespace rowkit::test
