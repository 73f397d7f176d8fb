// Puts a reference array on a device under a chosen layout, and sees what a call did to its memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "rowkit/tensor.h"
#include "support/array.h"
#include "support/random.h"

namespace rowkit::test {

enum class Layout : uint8_t {
  contiguous,
  /// Contiguous, but one element past a vector's alignment.
  shifted,
  /// Contiguous, at an odd address.
  unaligned,
  /// A gap after each innermost row.
  row_strided,
  transposed,
  /// Every other element.
  sliced,
  reversed,
  /// Strides that are no multiple of the element's size.
  packed,
  /// Dimensions in any order and direction, with gaps.
  scrambled,
};
inline constexpr std::array kLayouts{Layout::contiguous,  Layout::shifted,    Layout::unaligned,
                                     Layout::row_strided, Layout::transposed, Layout::sliced,
                                     Layout::reversed,    Layout::packed,     Layout::scrambled};

enum class Role : uint8_t {
  /// Read-only, with stride 0 along the dimensions that repeat (unless the layout is contiguous).
  /// It ends where its allocation does, so that AddressSanitizer sees a read past the end.
  input,
  /// Writable, between guard bytes.
  output,
};

class Placed {
 public:
  Placed(const Array& array, Device device, Layout layout, Role role, Random& random);

  const Tensor& tensor() const { return tensor_; }
  /// A contiguous copy on the host, made without the library's strided copy.
  Tensor snapshot() const;
  /// Whether every byte round and between the elements is as it was.
  bool guards_intact() const;
  /// Whether the elements are too.
  bool unchanged() const;
  std::string description() const;

 private:
  std::vector<int64_t> offsets() const;

  std::vector<std::byte> original_;
  Tensor storage_;
  int64_t origin_ = 0;
  Tensor tensor_;
};

/// A contiguous, writable tensor.
Tensor to_tensor(const Array& array, Device device = {});
Array to_array(const Tensor& tensor);
/// The elements in row-major order, from any device.
std::vector<std::byte> bytes_of(const Tensor& tensor);

}  // namespace rowkit::test
