// What a step's number and learning rate come to, on the host or on a device.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define ROWKIT_ANYWHERE __host__ __device__
#else
#define ROWKIT_ANYWHERE
#endif

namespace rowkit {

struct RateSettings {
  double lr = 0;
  double lr_decay = 0;
  double weight_decay = 0;
  /// Adam's, for its bias correction. Zeros for the other rules.
  double beta1 = 0;
  double beta2 = 0;
};

/// As in RowUpdate.
struct StepRates {
  double rate;
  double keep;
};

ROWKIT_ANYWHERE inline StepRates rates_at(const RateSettings& settings, int64_t step) {
  const auto steps = static_cast<double>(step);
  const double lr = settings.lr / (1 + (steps - 1) * settings.lr_decay);
  const double correction =
      std::sqrt(1 - std::pow(settings.beta2, steps)) / (1 - std::pow(settings.beta1, steps));
  return {lr * correction, 1 - lr * settings.weight_decay};
}

}  // namespace rowkit
