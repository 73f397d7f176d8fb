#include "remote/service.h"

#include <algorithm>

#include "remote/wire.h"
#include "rowkit/lookup.h"

namespace rowkit::remote {
namespace {

/// Room in a message for all but its ids or rows.
constexpr int64_t kEnvelopeBytes = 1024;
constexpr int64_t kLongestIdBytes = 10;
/// Half of what one gRPC message can hold at most.
constexpr int64_t kMaxRowBytes = 1 << 30;

int64_t max_ids_for(const Shard& shard) {
  if (shard.row_bytes() > kMaxRowBytes)
    fail<ValueError>("a row has ", shard.row_bytes(), " bytes, expected at most ", kMaxRowBytes);
  const int64_t each = std::max(shard.row_bytes(), kLongestIdBytes);
  return std::max<int64_t>(1, (kMessageBytes - kEnvelopeBytes) / each);
}

/// The tensor's memory, which gRPC lets go of once it has been sent.
grpc::Slice lend(const Tensor& rows) {
  return {rows.data(), static_cast<size_t>(rows.bytes()),
          [](void* held) { delete static_cast<Tensor*>(held); }, new Tensor(rows)};
}

}  // namespace

Service::Service(const ServedShard& served)
    : served_(served), max_ids_(max_ids_for(served.shard)) {}

grpc::Status Service::answer(const std::string& method, const grpc::ByteBuffer& received,
                             grpc::ByteBuffer& reply) const try {
  if (method == kCheckMethod) {
    const Health now = health(received);
    if (now == Health::service_unknown) return {grpc::NOT_FOUND, "there is no such service"};
    reply = to_buffer(encode_health(now));
    return grpc::Status::OK;
  }
  if (method != kLookupMethod && method != kDescribeMethod)
    return {grpc::UNIMPLEMENTED, "there is no such method"};
  const std::optional<Request> request = decode_request(to_bytes(received));
  if (!request) return {grpc::INVALID_ARGUMENT, "the request is malformed"};
  if (request->name != served_.table) {
    constexpr size_t kLongestQuote = 200;
    return {grpc::NOT_FOUND, message("there is no table '", request->name.substr(0, kLongestQuote),
                                     "'; this server has '", served_.table, "'")};
  }
  grpc::Status status;
  if (method == kLookupMethod) {
    status = look_up(*request, reply);
  } else {
    reply = to_buffer(encode_offer({served_.shard, max_ids_}));
  }
  if (served_.file.is_intact()) return status;
  return {grpc::DATA_LOSS, "the file has changed or become unreadable; restart the server"};
} catch (const IndexError& error) {
  return {grpc::OUT_OF_RANGE, error.what()};
} catch (const std::exception& error) {
  return {grpc::RESOURCE_EXHAUSTED, error.what()};
}

Health Service::health(const grpc::ByteBuffer& received) const {
  const std::optional<Request> request = decode_request(to_bytes(received));
  if (!request || (!request->name.empty() && request->name != kServiceName))
    return Health::service_unknown;
  return !stopping_ && served_.file.is_intact() ? Health::serving : Health::not_serving;
}

grpc::Status Service::look_up(const Request& request, grpc::ByteBuffer& reply) const {
  if (request.expected && *request.expected != served_.shard) {
    return {grpc::FAILED_PRECONDITION,
            message("the server now has ", served_.shard, ", expected ", *request.expected)};
  }
  const int64_t count = std::ssize(request.ids);
  if (count > max_ids_) {
    return {grpc::RESOURCE_EXHAUSTED,
            message("the request has ", count, " ids, expected at most ", max_ids_)};
  }
  const Tensor rows =
      lookup(served_.rows, Tensor::borrow(request.ids.data(), DType::int64, {count}));
  const std::array parts{grpc::Slice(encode_rows_prefix(rows.bytes())), lend(rows)};
  reply = {parts.data(), rows.bytes() > 0 ? parts.size() : 1};
  return grpc::Status::OK;
}

}  // namespace rowkit::remote
