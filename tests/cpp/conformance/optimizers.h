// What the optimizers' test files share.
#pragma once

#include <array>

#include "rowkit/optim.h"
#include "support/expect.h"

namespace rowkit::test {

inline constexpr std::array kRules{optim::Rule::sgd, optim::Rule::adagrad,
                                   optim::Rule::rowwise_adagrad, optim::Rule::adam};

/// The same table, step count, learning rate and state, bit for bit.
inline testing::AssertionResult same_training(const optim::Optimizer& a,
                                              const optim::Optimizer& b) {
  const optim::State left = a.state_dict();
  const optim::State right = b.state_dict();
  if (left.step != right.step || left.options.lr != right.options.lr) {
    return testing::AssertionFailure() << "the step counts or learning rates differ";
  }
  for (const auto& [name, array] : left.arrays) {
    if (auto same = same_bits(array, right.arrays.at(name)); !same) return same << ", in " << name;
  }
  return same_bits(a.table(), b.table());
}

}  // namespace rowkit::test
