#include "support/placed.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "support/numbers.h"

namespace rowkit::test {
namespace {

constexpr std::byte kGuard{0x7B};
// Wider than an unrolled run of the widest vector stores.
constexpr int64_t kGuardBytes = 512;

/// Whether the values stay the same along a dimension.
bool repeats_along(const Array& array, int dimension) {
  int64_t step = 1;
  for (int i = dimension + 1; i < array.shape.size(); ++i) step *= array.shape[i];
  const int64_t block = step * array.shape[dimension];
  for (int64_t start = 0; start < std::ssize(array.values); start += block) {
    const double* first = array.values.data() + start;
    if (std::memcmp(first, first + step, (block - step) * sizeof(double)) != 0) return false;
  }
  return true;
}

/// The dimensions, from the one that moves fastest in memory.
Dims memory_order(int rank, Layout layout, Random& random) {
  Dims order;
  for (int i = 0; i < rank; ++i) {
    order.push_back(layout == Layout::transposed ? i : rank - 1 - i);
    if (layout == Layout::scrambled) {
      std::swap(order[i], order[static_cast<int>(random.below(i + 1))]);
    }
  }
  return order;
}

Dims strides_for(const Array& array, Layout layout, Role role, Random& random) {
  const int64_t element = size_of(array.dtype);
  const bool scrambled = layout == Layout::scrambled;
  const bool may_collapse = role == Role::input && layout != Layout::contiguous;
  int64_t step = element;
  if (layout == Layout::sliced) step += element;
  if (layout == Layout::packed) step += 1;

  const int rank = array.shape.size();
  Dims strides = Dims::filled(rank, 0);
  for (const int64_t next : memory_order(rank, layout, random)) {
    const auto i = static_cast<int>(next);
    if (may_collapse && repeats_along(array, i)) continue;
    strides[i] = layout == Layout::reversed || (scrambled && random.one_in(3)) ? -step : step;
    step *= std::max<int64_t>(array.shape[i], 1);
    if (layout == Layout::row_strided && i == rank - 1) step += 3 * element;
    if (scrambled && random.one_in(3)) step += random.one_in(2) ? element : 1;
  }
  return strides;
}

/// On the CPU this is plain heap memory: the library's allocator rounds sizes up, which would hide
/// an overrun from AddressSanitizer.
Tensor upload(std::vector<std::byte> bytes, DType dtype, const Dims& shape, Device device) {
  auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return Tensor::borrow(owner->data(), dtype, shape, {.owner = owner}).to(device);
}

/// Constant sizes let the compiler turn each call into one move.
void copy_element(std::byte* to, const std::byte* from, int64_t size) {
  if (size == 2) {
    std::memcpy(to, from, 2);
  } else if (size == 4) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace

Placed::Placed(const Array& array, Device device, Layout layout, Role role, Random& random) {
  const int64_t element = size_of(array.dtype);
  const int64_t margin = role == Role::output ? kGuardBytes : 0;
  const Dims strides = strides_for(array, layout, role, random);
  origin_ = margin;
  if (layout == Layout::shifted) origin_ += element;
  if (layout == Layout::unaligned) origin_ += 1;
  int64_t after_origin = element + margin;
  for (int i = 0; i < strides.size(); ++i) {
    const int64_t reach = strides[i] * std::max<int64_t>(array.shape[i] - 1, 0);
    (reach < 0 ? origin_ : after_origin) += std::abs(reach);
  }

  original_.assign(origin_ + after_origin, kGuard);
  tensor_ = Tensor::borrow(original_.data() + origin_, array.dtype, array.shape, {strides});
  const double* value = array.values.data();
  for (const int64_t offset : offsets()) store(array.dtype, *value++, &original_[origin_ + offset]);

  storage_ = upload(original_, DType::boolean, {std::ssize(original_)}, device);
  tensor_ = Tensor::borrow(storage_.data() + origin_, array.dtype, array.shape,
                           {strides, device, storage_.owner()});
  if (role == Role::input) tensor_ = tensor_.read_only();
}

std::vector<int64_t> Placed::offsets() const {
  const Dims& strides = tensor_.strides();
  return index_sums(tensor_.shape(),
                    [&](int i, int64_t position) { return position * strides[i]; });
}

Tensor Placed::snapshot() const {
  const Tensor now = storage_.to({});
  const int64_t element = size_of(tensor_.dtype());
  std::vector<std::byte> elements(tensor_.bytes());
  std::byte* next = elements.data();
  for (const int64_t offset : offsets()) {
    copy_element(next, now.data() + origin_ + offset, element);
    next += element;
  }
  return upload(std::move(elements), tensor_.dtype(), tensor_.shape(), {});
}

bool Placed::guards_intact() const {
  std::vector<std::byte> now = bytes_of(storage_);
  const int64_t element = size_of(tensor_.dtype());
  for (const int64_t offset : offsets()) {
    copy_element(&now[origin_ + offset], &original_[origin_ + offset], element);
  }
  return std::memcmp(now.data(), original_.data(), now.size()) == 0;
}

bool Placed::unchanged() const {
  return std::memcmp(storage_.to({}).data(), original_.data(), original_.size()) == 0;
}

std::string Placed::description() const {
  return std::string(name_of(tensor_.dtype())) + " " + text_of(tensor_.shape()) + " strides " +
         text_of(tensor_.strides()) + " at byte " + std::to_string(origin_);
}

Tensor to_tensor(const Array& array, Device device) {
  const int64_t element = size_of(array.dtype);
  std::vector<std::byte> bytes(array.values.size() * element);
  for (size_t i = 0; i < array.values.size(); ++i) {
    store(array.dtype, array.values[i], &bytes[i * element]);
  }
  return upload(std::move(bytes), array.dtype, array.shape, device);
}

Array to_array(const Tensor& tensor) {
  const Tensor host = tensor.to({}).contiguous();
  Array array = filled(tensor.dtype(), tensor.shape(), 0);
  const std::byte* next = host.data();
  for (double& value : array.values) {
    value = load(array.dtype, next);
    next += size_of(array.dtype);
  }
  return array;
}

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  Tensor::borrow(bytes.data(), tensor.dtype(), tensor.shape()).copy_from(tensor);
  return bytes;
}

}  // namespace rowkit::test
