// The messages of table_v1.proto and of the health service. They are written with protozero, which
// is only headers, so that no second protobuf runtime enters a process beside a framework's, and no
// row is copied to a string.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/table_client.h"

namespace rowkit::remote {

inline constexpr const char* kServiceName = "rowkit.v1.TableService";
inline constexpr const char* kDescribeMethod = "/rowkit.v1.TableService/Describe";
inline constexpr const char* kLookupMethod = "/rowkit.v1.TableService/Lookup";
inline constexpr const char* kCheckMethod = "/grpc.health.v1.Health/Check";
inline constexpr const char* kWatchMethod = "/grpc.health.v1.Health/Watch";

/// The status in a HealthCheckResponse.
enum class Health : uint8_t { serving = 1, not_serving, service_unknown };

/// A LookupRequest. A DescribeRequest and a HealthCheckRequest are its first field alone.
struct Request {
  /// Of a table or a service.
  std::string name;
  std::vector<int64_t> ids;
  std::optional<Shard> expected;
};

std::string encode_request(const std::string& table, std::span<const int64_t> ids = {},
                           const std::optional<Shard>& expected = {});
std::string encode_offer(const ShardOffer& offer);
std::string encode_health(Health health);
/// A LookupResponse is this, and then the bytes of its rows.
std::string encode_rows_prefix(int64_t bytes);

/// Each is null for a message that is malformed, or that has a shard that cannot exist.
std::optional<Request> decode_request(std::string_view bytes);
std::optional<ShardOffer> decode_offer(std::string_view bytes);

}  // namespace rowkit::remote
