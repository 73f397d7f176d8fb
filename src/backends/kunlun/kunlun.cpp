// The Baidu Kunlun back end, over XRE and XDNN. It has run only against fakes of the two.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "backends/kunlun/runner.h"
#include "backends/vendor/vendor.h"
#include "core/message.h"

namespace rowkit::kunlun {
namespace {

using Shape = std::vector<int64_t>;

Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

Shape strides_of(const Tensor& tensor) {
  Shape strides;
  for (const int64_t bytes : tensor.strides()) strides.push_back(bytes / size_of(tensor.dtype()));
  return strides;
}

// Each returns `use(data)`, with the tensor's data as a pointer to XDNN's type for its dtype.

template <class Use>
int as_integers(const Tensor& tensor, const Use& use) {
  return tensor.dtype() == DType::int32 ? use(tensor.data<int32_t>()) : use(tensor.data<int64_t>());
}

template <class Use>
int as_floats(const Tensor& tensor, const Use& use) {
  return tensor.dtype() == DType::float16 ? use(tensor.data<float16>()) : use(tensor.data<float>());
}

template <class Use>
int as_numbers(const Tensor& tensor, const Use& use) {
  return is_float(tensor.dtype()) ? use(tensor.data<float>()) : as_integers(tensor, use);
}

template <class Use>
int as_bits(const Tensor& tensor, const Use& use) {
  if (is_integer(tensor.dtype())) return as_integers(tensor, use);
  return is_float(tensor.dtype()) ? use(tensor.data<float16>()) : use(tensor.data<int8_t>());
}

/// Newer SDKs have renamed `gather`. The context's namespace supplies whichever there is.
template <class... Arguments>
int gather_by_either_name(const Arguments&... arguments) {
  if constexpr (requires { paddle_gather(arguments...); }) {
    return paddle_gather(arguments...);
  } else {
    return gather(arguments...);
  }
}

class Kunlun final : public vendor::Vendor {
 public:
  Kunlun() {
    const int status = xpu_device_count(&device_count_);
    if (std::abs(status) != XPUERR_NODEV) check("xpu_device_count", status);
    if (status != XPU_SUCCESS || device_count_ == 0) {
      fail<DeviceError>("XRE is installed, but finds no kunlun device");
    }
  }

  DeviceKind kind() const override { return DeviceKind::kunlun; }
  int device_count() const override { return device_count_; }
  bool supports(DType dtype) const override {
    return dtype != DType::float64 && dtype != DType::bfloat16;
  }

  std::optional<int> use_device(int index) override {
    int previous = 0;
    check("xpu_current_device", xpu_current_device(&previous));
    if (previous != index) check("xpu_set_device", xpu_set_device(index));
    return previous;
  }

  void* allocate(size_t bytes) override {
    void* data = nullptr;
    check("xpu_malloc", xpu_malloc(&data, bytes));
    return data;
  }

  void release(Device device, void* data) override {
    runner_.wait_for_device(device);
    check("xpu_free", xpu_free(data));
  }

  void upload(void* to, const void* host, size_t bytes) override {
    check("xpu_memcpy", xpu_memcpy(to, host, bytes, XPU_HOST_TO_DEVICE));
  }

  void download(void* host, const void* from, size_t bytes) override {
    check("xpu_memcpy", xpu_memcpy(host, from, bytes, XPU_DEVICE_TO_HOST));
  }

  void* create_stream() override {
    XPUStream stream = nullptr;
    check("xpu_stream_create", xpu_stream_create(&stream));
    return stream;
  }

  void destroy_stream(const Stream& stream) override {
    runner_.forget(stream);
    check("xpu_stream_destroy", xpu_stream_destroy(stream.handle));
  }

  void wait(const Stream& stream) override { runner_.wait(stream); }

  void zero(const Stream& stream, const Tensor& out) override {
    runner_.run(stream, "constant", [&](xdnn::Context* context) {
      return xdnn::constant<int8_t>(context, out.data<int8_t>(), out.size(), 0);
    });
  }

  void copy(const Stream& stream, const Tensor& out, const Tensor& x) override {
    const bool plain = out.is_contiguous() && x.is_contiguous();
    runner_.run(stream, plain ? "copy" : "strided_copy", [&](xdnn::Context* context) {
      return as_bits(out, [&]<class T>(T* to) {
        if (plain) return xdnn::copy<T>(context, x.data<T>(), to, out.size());
        return xdnn::strided_copy<T>(context, x.data<T>(), to, shape_of(x), shape_of(out),
                                     strides_of(x), strides_of(out));
      });
    });
  }

  void select(const Stream& stream, const Tensor& out, const Tensor& x,
              const Tensor& ids) override {
    // More rows than this in one call can exceed the device's grid.
    constexpr int64_t kMostRows = 32768;
    const bool of_rows = x.shape()[0] == 1;
    const int64_t step = of_rows ? kMostRows : ids.size();
    const int64_t width = x.shape()[2];
    const Shape shape = of_rows ? Shape{x.shape()[1], width} : shape_of(x);
    for (int64_t first = 0; first < ids.size(); first += step) {
      runner_.run(stream, "gather", [&](xdnn::Context* context) {
        return as_bits(out, [&]<class T>(T* to) {
          return as_integers(ids, [&](const auto* index) {
            return gather_by_either_name(
                context, x.data<const T>(), index + first, to + first * width, shape,
                std::min(step, ids.size() - first), int64_t{of_rows ? 0 : 1});
          });
        });
      });
    }
  }

  void cast(const Stream& stream, const Tensor& out, const Tensor& x) override {
    runner_.run(stream, "cast", [&](xdnn::Context* context) {
      return out.dtype() == DType::float32
                 ? xdnn::cast(context, x.data<const float16>(), out.data<float>(), out.size())
                 : xdnn::cast(context, x.data<const float>(), out.data<float16>(), out.size());
    });
  }

  void binary(const Stream& stream, MapOp op, const Tensor& out, const Tensor& x,
              const Tensor& y) override {
    const bool adds = op == MapOp::add;
    runner_.run(stream, adds ? "broadcast_add" : "broadcast_mul", [&](xdnn::Context* context) {
      return as_numbers(out, [&]<class T>(T* to) {
        const T* left = x.data<T>();
        const T* right = y.data<T>();
        return adds ? xdnn::broadcast_add<T>(context, left, right, to, shape_of(x), shape_of(y))
                    : xdnn::broadcast_mul<T>(context, left, right, to, shape_of(x), shape_of(y));
      });
    });
  }

  void add_rows(const Stream& stream, const Tensor& out, const Tensor& x) override {
    runner_.run(stream, "reduce_sum", [&](xdnn::Context* context) {
      return as_numbers(out, [&]<class T>(T* to) {
        return xdnn::reduce_sum<T>(context, x.data<T>(), to, shape_of(x), Shape{0});
      });
    });
  }

  void spread(const Stream& stream, const Tensor& out, const Tensor& rows,
              const Tensor& values) override {
    runner_.run(stream, "embedding_grad", [&](xdnn::Context* context) {
      return as_floats(out, [&]<class T>(T* to) {
        return xdnn::embedding_grad<T, int64_t>(context, values.data<T>(), rows.data<int64_t>(), to,
                                                out.shape()[0], out.shape()[1], rows.size(),
                                                kNoPadding);
      });
    });
  }

 private:
  int device_count_ = 0;
  Runner runner_;
};

}  // namespace
}  // namespace rowkit::kunlun

rowkit::Backend* rowkit_backend(uint32_t version) {
  return rowkit::vendor::entry_point<rowkit::kunlun::Kunlun>(version);
}
