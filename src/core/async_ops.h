// What a back end may add so that the host seldom waits for the device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/backend.h"
#include "core/key_slots.h"
#include "core/parallel.h"
#include "rowkit/features.h"

namespace rowkit {

/// An id is good if it is within [0, height) or equals `padding`.
struct IdBounds {
  int64_t height;
  int64_t padding;
};

enum class Reporting : uint8_t {
  /// The call waits for the check.
  now,
  /// A fault blocks every update on the device until `raise_deferred` has thrown it.
  later,
  /// The batch has passed a check before.
  never,
};

/// The bags of a batch, as the caller gave them.
struct BagScreening {
  BagFormat format;
  /// Contiguous, int32 or int64. Unused with `BagFormat::rows`.
  Tensor given;
  /// Written: [bags + 1], int64, from 0 to the number of ids; all zeros if `given` is bad.
  Tensor offsets;
};

struct Screening {
  std::string_view op;
  Reporting reporting;
  /// Contiguous, int32 or int64.
  Tensor ids;
  /// One for each feature. Without `bags` there is one feature.
  std::span<const IdBounds> features;
  std::optional<BagScreening> bags{};
};

/// A back end that has these gives more guarantees for its primitives. They take ids that nobody
/// has checked: a bad one gives a row of zeros and no gradient. They take windowed Bags,
/// `scatter_add` too. `update_rows` follows each update's `schedule`, and takes updates without
/// terms.
class AsyncOps {
 public:
  virtual ~AsyncOps() = default;

  /// Whether the stream's work is being recorded for replay. Nothing may then wait for it.
  virtual bool is_capturing(const Stream& stream) = 0;
  /// Queues the check, calls `meanwhile`, and returns false if the check is known to have failed.
  virtual bool screen(const Stream& stream, const Screening& batch, Callback<> meanwhile) = 0;
  /// The int64 position of each of the contiguous ids, of which there are some.
  virtual Tensor find_keys(const Stream& stream, const KeySlots& table, const Tensor& ids,
                           int64_t padding) = 0;
  /// Throws the fault that a finished check has left, if any, and lets updates run again.
  virtual void raise_deferred(const Stream& stream) = 0;
  /// Waits for every stream of the device, if rowkit has used the device.
  virtual void finish(Device device) = 0;
  /// As `scatter_add`, for terms of any kind and many tables.
  virtual void scatter_tables(const Stream& stream, std::span<const TableTerms> tables,
                              std::span<const Tensor> outs) = 0;
};

/// While one lives, this thread's ids and offsets are known to be good, as in a backward pass.
/// Only a back end whose kernels are safe on bad ones skips the check.
class TrustedIds {
 public:
  TrustedIds();
  ~TrustedIds();
  TrustedIds(const TrustedIds&) = delete;
  TrustedIds& operator=(const TrustedIds&) = delete;
};

/// How this thread's next check on the stream is to report.
Reporting reporting_on(AsyncOps& async, const Stream& stream);

}  // namespace rowkit
