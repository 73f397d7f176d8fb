#include "support/array.h"

#include <numeric>
#include <utility>

#include "support/numbers.h"

namespace rowkit::test {

int64_t count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

std::string text_of(const Dims& dims) {
  std::string text = "(";
  for (int i = 0; i < dims.size(); ++i) text.append(i > 0 ? ", " : "") += std::to_string(dims[i]);
  return text + ")";
}

Array filled(DType dtype, const Dims& shape, double value) {
  return {dtype, shape, std::vector<double>(count_of(shape), round_to(dtype, value))};
}

Array counting(DType dtype, const Dims& shape) {
  Array array = filled(dtype, shape, 0);
  std::iota(array.values.begin(), array.values.end(), 0.0);
  return array;
}

std::vector<int64_t> index_sums(const Dims& shape,
                                const std::function<int64_t(int, int64_t)>& term) {
  if (count_of(shape) == 0) return {};
  std::vector<int64_t> inner{0};
  for (int dimension = shape.size() - 1; dimension >= 0; --dimension) {
    std::vector<int64_t> sums(inner.size() * shape[dimension]);
    int64_t* next = sums.data();
    for (int64_t position = 0; position < shape[dimension]; ++position) {
      const int64_t base = term(dimension, position);
      for (const int64_t rest : inner) *next++ = base + rest;
    }
    inner = std::move(sums);
  }
  return inner;
}

}  // namespace rowkit::test
