// Trains an embedding table to match a hidden one, a batch of rows at a time.
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <random>
#include <vector>

#include "rowkit/rowkit.h"

namespace {

constexpr int64_t kRows = 1000;
constexpr int64_t kWidth = 16;
constexpr int64_t kBatch = 256;
constexpr int kSteps = 200;

template <class Distribution>
rowkit::Tensor draw(int64_t count, Distribution distribution, std::mt19937& generator) {
  std::vector<typename Distribution::result_type> values(count);
  for (auto& value : values) value = distribution(generator);
  return rowkit::Tensor::from(values);
}

}  // namespace

int main() try {
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): runs should repeat.
  const rowkit::Tensor hidden =
      draw(kRows * kWidth, std::normal_distribution<float>(), generator).reshape({kRows, kWidth});
  const rowkit::Tensor table = rowkit::Tensor::zeros({kRows, kWidth}, rowkit::DType::float32);
  rowkit::optim::Adagrad optimizer(table, {.lr = 0.5});

  std::vector<float> losses;
  for (int step = 0; step <= kSteps; ++step) {
    const rowkit::Tensor ids =
        draw(kBatch, std::uniform_int_distribution<int64_t>(0, kRows - 1), generator);
    const rowkit::Tensor target = rowkit::lookup(hidden, ids);
    const rowkit::Tensor error = rowkit::add(rowkit::lookup(table, ids), rowkit::mul(target, -1));
    const float squares = rowkit::sum(rowkit::mul(error, error)).to_vector<float>().front();
    losses.push_back(squares / (kBatch * kWidth));
    if (step % 50 == 0) std::cout << "step " << step << ": loss " << losses.back() << '\n';

    // The gradient names only the batch's rows, and the step touches no others.
    optimizer.step(rowkit::sparse_lookup_grad(rowkit::mul(error, 2), ids, kRows));
  }
  return losses.back() < losses.front() / 10 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
