// How a check on the device tells the host, and later updates, that it has failed.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime.h"

namespace rowkit::cuda {

enum class FaultKind : uint8_t { id, offset, length };

struct Fault {
  std::array<char, 32> op;
  FaultKind kind;
  /// In the flattened argument.
  int64_t position;
  int64_t value;
  /// The table's height, or the number of ids.
  int64_t limit;
};

/// In host memory that the device writes.
struct FaultReport {
  Fault fault;
  /// Set after `fault` is complete.
  volatile int ready;
};

/// A word of host memory that a failing check sets, and the event that follows the check.
struct Verdict {
  volatile int* failed = nullptr;
  cudaEvent_t done = nullptr;
};

/// One device's. It lives as long as the process, since captured graphs point into it.
class Faults {
 public:
  static Faults& of(const Queue& queue);
  /// Null until `of` has been called for the device.
  static Faults* find(Device device);

  /// A word of device memory. The thread that turns it from 0 writes the report.
  int* blocked() const { return blocked_; }
  FaultReport* report() const { return report_; }
  bool has_report() const { return report_->ready != 0; }
  /// Throws the report, if there is one, after the updates that it blocks have all been skipped.
  void raise(const Queue& queue);

  /// Cleared. It is to be given back once the check has finished.
  Verdict borrow_verdict();
  void give_back(const Verdict& verdict);

 private:
  Faults();
  void unblock();

  std::mutex mutex_;
  /// Independent of every other stream, so that it can be used while one is being captured.
  cudaStream_t own_stream_ = nullptr;
  int* blocked_ = nullptr;
  FaultReport* report_ = nullptr;
  std::vector<Verdict> spare_;
};

}  // namespace rowkit::cuda
