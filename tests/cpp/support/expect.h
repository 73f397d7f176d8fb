// Assertions on tensors and on errors.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "rowkit/tensor.h"
#include "support/array.h"

namespace rowkit::test {

/// The same dtype and shape, and each element what some value within its slack rounds to. Any NaN
/// matches any other.
testing::AssertionResult matches(const Tensor& got, const Array& want);
/// As `matches`, in the tensor's own dtype.
testing::AssertionResult holds(const Tensor& got, const Dims& shape, std::vector<double> values);
testing::AssertionResult same_bits(const Tensor& a, const Tensor& b);

testing::AssertionResult refuses(const std::function<void()>& call, const std::type_info& error,
                                 std::initializer_list<std::string_view> words);

}  // namespace rowkit::test

/// `call` throws exactly `error`, and its message holds each of the words that follow.
#define EXPECT_REFUSED(error, call, ...) \
  EXPECT_TRUE(::rowkit::test::refuses([&] { (void)(call); }, typeid(error), {__VA_ARGS__}))
