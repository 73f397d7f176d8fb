// The parts of the extension module.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <limits>

namespace rowkit::python {

namespace nb = nanobind;

void bind_containers(nb::module_& module);
void bind_device_arrays(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_optimizers(nb::module_& module);
void bind_pooled(nb::module_& module);
void bind_registry(nb::module_& module);
void bind_remote(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_table_grads(nb::module_& module);

/// Moves rowkit's work to PyTorch's thread pool, if PyTorch has been imported by now.
void share_torch_threads();

/// Returns `work()`, with the interpreter lock released unless it touches very few elements.
/// `elements` is an upper bound, as a double so that a product of sizes cannot overflow.
template <class Work>
auto run_released(double elements, const Work& work) {
  constexpr double kWorthReleasing = 20'000;
  if (elements < kWorthReleasing) return work();
  share_torch_threads();
  const nb::gil_scoped_release released;
  return work();
}

inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

constexpr double product(int64_t a, int64_t b) {
  return static_cast<double>(a) * static_cast<double>(b);
}

}  // namespace rowkit::python
