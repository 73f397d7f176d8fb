#pragma once

#include <cstdint>
#include <vector>

#include "rowkit/tensor.h"

namespace rowkit {

/// Int32 or int64 ids, from any device.
inline std::vector<int64_t> host_ids(const Tensor& ids) {
  if (ids.dtype() == DType::int64) return ids.to_vector<int64_t>();
  const std::vector<int32_t> narrow = ids.to_vector<int32_t>();
  return {narrow.begin(), narrow.end()};
}

/// A list of int64 ids on a device.
inline Tensor device_ids(const std::vector<int64_t>& ids, Device device) {
  return Tensor::from(ids).to(device);
}

}  // namespace rowkit
