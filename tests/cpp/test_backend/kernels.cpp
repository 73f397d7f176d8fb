#include "test_backend/kernels.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "test_backend/memory.h"

namespace rowkit::test {
namespace {

void promised(bool kept, const char* promise) {
  if (!kept) throw DeviceError(std::string("the test device was promised ") + promise);
}

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// Integers are computed unsigned, so that they wrap.
Work for_dtype(DType dtype, auto make) {
  if (dtype == DType::int32) return make(uint32_t{});
  if (dtype == DType::int64) return make(uint64_t{});
  promised(dtype == DType::float32, "only dtypes that it supports");
  return make(float{});
}

void translate(Sweep& sweep) {
  for (const Axis& axis : sweep.axes) promised(axis.extent >= 2, "extents of 2 or more");
  for (std::byte*& data : sweep.data) {
    if (data != nullptr) data = backing_of(data);
  }
}

/// Calls `visit(out, x, y)` for each element.
void walk(const Axes& axes, int depth, std::byte* out, const std::byte* x, const std::byte* y,
          const auto& visit) {
  if (depth == axes.size()) return visit(out, x, y);
  const auto& [extent, stride] = axes[depth];
  for (int64_t i = 0; i < extent; ++i) {
    walk(axes, depth + 1, out + i * stride[kOut], x + i * stride[kX], y + i * stride[kY], visit);
  }
}

void walk(const Sweep& sweep, const auto& visit) {
  walk(sweep.axes, 0, sweep.data[kOut], sweep.data[kX], sweep.data[kY], visit);
}

/// A tensor of rank 1 or 2, at the bytes behind it.
struct Matrix {
  explicit Matrix(const Tensor& tensor)
      : data(tensor.size() > 0 ? backing_of(tensor.data()) : nullptr),
        shape(tensor.shape()),
        strides(tensor.strides()),
        element(size_of(tensor.dtype())) {}

  std::byte* at(int64_t row, int64_t column) const {
    return data + row * strides[0] + column * strides[1];
  }
  int64_t id(int64_t i) const {
    return element == 4 ? read<int32_t>(data + 4 * i) : read<int64_t>(data + 8 * i);
  }
  bool has_contiguous_rows() const { return shape[1] <= 1 || strides[1] == element; }

  std::byte* data;
  Dims shape;
  Dims strides;
  int64_t element;
};

Matrix id_list(const Tensor& ids) {
  promised(ids.rank() == 1 && ids.is_contiguous() && is_integer(ids.dtype()), "a list of ids");
  return Matrix(ids);
}

}  // namespace

Work map_work(MapOp op, Sweep sweep) {
  translate(sweep);
  if (op == MapOp::copy) {
    return [sweep, size = size_of(sweep.dtype)] {
      walk(sweep, [&](auto* out, auto* x, auto*) { std::memmove(out, x, size); });
    };
  }
  return for_dtype(sweep.dtype, [&]<class T>(T) -> Work {
    const T number =
        std::visit([](auto value) { return static_cast<T>(value); }, sweep.number.value_or(0));
    return [=] {
      walk(sweep, [&](auto* out, auto* x, auto* y) {
        const T right = sweep.number ? number : read<T>(y);
        write<T>(out, op == MapOp::add ? read<T>(x) + right : read<T>(x) * right);
      });
    };
  });
}

Work reduce_work(Sweep sweep) {
  translate(sweep);
  int64_t bytes = size_of(sweep.dtype);
  for (const Axis& axis : sweep.axes) bytes += (axis.extent - 1) * axis.stride[kOut];
  promised(std::ranges::any_of(sweep.axes, [](const Axis& a) { return a.stride[kOut] == 0; }),
           "an axis to sum over");
  return for_dtype(sweep.dtype, [&]<class T>(T) -> Work {
    return [=] {
      using Sum = std::conditional_t<std::is_same_v<T, float>, double, T>;
      std::vector<Sum> sums(bytes / sizeof(T));
      walk(sweep, [&](auto* out, auto* x, auto* y) {
        sums[(out - sweep.data[kOut]) / sizeof(T)] += read<T>(x) * (y ? read<T>(y) : T{1});
      });
      for (size_t i = 0; i < sums.size(); ++i) {
        write(sweep.data[kOut] + i * sizeof(T), static_cast<T>(sums[i]));
      }
    };
  });
}

Work gather_work(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out) {
  promised(out.size() > 0 && Matrix(out).has_contiguous_rows(), "a result with contiguous rows");
  return [padding, from = Matrix(table), list = id_list(ids), to = Matrix(out)] {
    for (int64_t i = 0; i < to.shape[0]; ++i) {
      const int64_t id = list.id(i);
      std::memset(to.at(i, 0), 0, to.shape[1] * to.element);
      if (id == padding) continue;
      for (int64_t j = 0; j < to.shape[1]; ++j)
        std::memcpy(to.at(i, j), from.at(id, j), to.element);
    }
  };
}

Work scatter_add_work(const RowTerms& terms, const Tensor& out) {
  promised(out.size() > 0 && out.is_contiguous(), "a contiguous result");
  promised(out.dtype() == DType::float32, "only dtypes that it supports");
  promised(Matrix(terms.values).has_contiguous_rows(), "terms with contiguous rows");
  return [padding = terms.padding, from = Matrix(terms.values), list = id_list(terms.ids),
          to = Matrix(out)] {
    const int64_t width = to.shape[1];
    std::map<int64_t, std::vector<double>> sums;
    for (int64_t i = 0; i < from.shape[0]; ++i) {
      if (list.id(i) == padding) continue;
      std::vector<double>& sum = sums.try_emplace(list.id(i), width).first->second;
      for (int64_t j = 0; j < width; ++j) sum[j] += read<float>(from.at(i, j));
    }
    for (const auto& [row, sum] : sums) {
      for (int64_t j = 0; j < width; ++j) write(to.at(row, j), static_cast<float>(sum[j]));
    }
  };
}

}  // namespace rowkit::test
