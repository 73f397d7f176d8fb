// What a server answers, apart from how calls reach it.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <atomic>
#include <string>

#include "remote/messages.h"
#include "remote/server.h"

namespace rowkit::remote {

/// gRPC's default limit on a message, which stock clients have for the responses.
inline constexpr int kMessageBytes = 4 << 20;

/// The table's methods, and the health service. gRPC's own implementation of that keeps threads
/// that take turns at every socket, which nearly doubles the time of a small lookup.
class Service {
 public:
  explicit Service(const ServedShard& served);

  /// For any method but Watch.
  grpc::Status answer(const std::string& method, const grpc::ByteBuffer& received,
                      grpc::ByteBuffer& reply) const;
  /// Of the service that a HealthCheckRequest names.
  Health health(const grpc::ByteBuffer& received) const;

  /// Changes only the health: requests are still answered.
  void announce_stop() { stopping_ = true; }
  bool is_stopping() const { return stopping_; }

 private:
  grpc::Status look_up(const Request& request, grpc::ByteBuffer& reply) const;

  const ServedShard& served_;
  int64_t max_ids_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace rowkit::remote
