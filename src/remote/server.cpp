#include "remote/server.h"

#include <grpc/grpc.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <iostream>
#include <thread>

#include "remote/messages.h"
#include "remote/wire.h"
#include "rowkit/lookup.h"
#include "rowkit/runtime.h"

namespace rowkit::remote {
namespace {

using namespace std::chrono_literals;

/// gRPC's default limit on a message, which stock clients have for the responses.
constexpr int kMessageBytes = 4 << 20;
/// Room in a message for all but its ids or rows.
constexpr int64_t kEnvelopeBytes = 1024;
constexpr int64_t kLongestIdBytes = 10;
/// Half of what one gRPC message can hold at most.
constexpr int64_t kMaxRowBytes = 1 << 30;
/// On one connection. It bounds the memory that a client that does not read can tie up.
constexpr int kMaxOpenRequests = 128;
/// How long the requests that have begun may take, once the server has been told to stop.
constexpr auto kStopLimit = 20s;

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

grpc::Status answer_lookup(const ServedShard& served, int64_t max_ids, const Request& request,
                           grpc::ByteBuffer& reply) {
  if (request.expected && *request.expected != served.shard) {
    return {grpc::FAILED_PRECONDITION,
            message("the server now has ", served.shard, ", expected ", *request.expected)};
  }
  const int64_t count = std::ssize(request.ids);
  if (count > max_ids) {
    return {grpc::RESOURCE_EXHAUSTED,
            message("the request has ", count, " ids, expected at most ", max_ids)};
  }
  const Tensor rows =
      lookup(served.rows, Tensor::borrow(request.ids.data(), DType::int64, {count}));
  const std::array parts{grpc::Slice(encode_rows_prefix(rows.bytes())), lend(rows)};
  reply = {parts.data(), rows.bytes() > 0 ? parts.size() : 1};
  return grpc::Status::OK;
}

/// The numeric address of a host, by IPv4 if it has both kinds, and whether that is loopback.
std::pair<std::string, bool> resolve(const std::string& host) {
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, nullptr, &list))
    fail<ValueError>("cannot resolve ", host, ": ", gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  std::array<char, NI_MAXHOST> text{};
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    if (entry->ai_family == AF_INET) break;
  }
  const std::string address = text.data();
  return {address, address.starts_with("127.") || address == "::1"};
}

std::shared_ptr<grpc::ServerCredentials> credentials_for(const std::optional<TlsFiles>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = read_pem(tls->ca);
  options.pem_key_cert_pairs.push_back({read_pem(tls->key), read_pem(tls->cert)});
  return grpc::SslServerCredentials(options);
}

class Server {
 public:
  Server(const ServedShard& served, const Endpoint& address, const std::optional<TlsFiles>& tls)
      : served_(served), offer_{served.shard, max_ids_for(served.shard)} {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kBulkSettings) builder.AddChannelArgument(name, value);
    // Else a second server on the port would start, and silently take some of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxOpenRequests);
    builder.SetMaxReceiveMessageSize(kMessageBytes);
    builder.AddListeningPort(address.text(), credentials_for(tls), &port_);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail<ValueError>("cannot listen on ", address.text(), tls ? " with these TLS files" : "",
                       "; gRPC's reason is above");
    }
    server_->GetHealthCheckService()->SetServingStatus(kServiceName, true);

    // Requests run side by side, each on one thread.
    const int threads = get_num_threads();
    set_num_threads(1);
    for (int i = 0; i < kMaxOpenRequests; ++i) await_call();
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
  }

  uint16_t port() const { return port_; }

  void stop() {
    server_->GetHealthCheckService()->Shutdown();
    // gRPC refuses the requests that it has not yet read, so those that are on their way go first.
    await_lull(500ms);
    accepting_ = false;
    const auto closing = std::async(std::launch::async, [&] { server_->Shutdown(); });
    await_lull(kStopLimit);
    // It would also wait for idle clients to hang up, and for those that watch its health.
    while (closing.wait_for(100ms) != std::future_status::ready)
      grpc_server_cancel_all_calls(server_->c_server());
    while (live_calls_ > 0) std::this_thread::sleep_for(1ms);
    queue_->Shutdown();
    workers_.clear();
  }

 private:
  struct Call {
    enum class Awaits : uint8_t { client, request, delivery } awaits = Awaits::client;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  void await_call() {
    ++live_calls_;
    auto* call = new Call;
    service_.RequestCall(&call->context, &call->stream, queue_.get(), queue_.get(), call);
  }

  void work() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      auto* call = static_cast<Call*>(tag);
      if (advance(*call, ok)) continue;
      delete call;
      --live_calls_;
    }
  }

  /// False when the call is over.
  bool advance(Call& call, bool ok) {
    if (call.awaits == Call::Awaits::client) {
      if (!ok) return false;
      ++begun_;
      call.awaits = Call::Awaits::request;
      if (accepting_) await_call();
      call.stream.Read(&call.request, &call);
    } else if (call.awaits == Call::Awaits::request) {
      call.awaits = Call::Awaits::delivery;
      grpc::ByteBuffer reply;
      if (const grpc::Status status = answer(call, reply); status.ok()) {
        call.stream.WriteAndFinish(reply, {}, status, &call);
      } else {
        call.stream.Finish(status, &call);
      }
    } else {
      ++finished_;
      return false;
    }
    return true;
  }

  grpc::Status answer(const Call& call, grpc::ByteBuffer& reply) try {
    const std::string& method = call.context.method();
    if (method != kLookupMethod && method != kDescribeMethod)
      return {grpc::UNIMPLEMENTED, message("this server has only ", kServiceName)};
    const std::optional<Request> request = decode_request(to_bytes(call.request));
    if (!request) return {grpc::INVALID_ARGUMENT, "the request is malformed"};
    if (request->table != served_.table) {
      constexpr size_t kLongestQuote = 200;
      return {grpc::NOT_FOUND,
              message("there is no table '", request->table.substr(0, kLongestQuote),
                      "'; this server has '", served_.table, "'")};
    }
    grpc::Status status;
    if (method == kLookupMethod) {
      status = answer_lookup(served_, offer_.max_ids, *request, reply);
    } else {
      reply = to_buffer(encode_offer(offer_));
    }
    if (served_.file.is_intact()) return status;
    server_->GetHealthCheckService()->Shutdown();
    return {grpc::DATA_LOSS, "the file has changed or become unreadable; restart the server"};
  } catch (const IndexError& error) {
    return {grpc::OUT_OF_RANGE, error.what()};
  } catch (const std::exception& error) {
    return {grpc::RESOURCE_EXHAUSTED, error.what()};
  }

  /// Waits for a moment during which no request was open, for at most `limit`.
  void await_lull(std::chrono::milliseconds limit) const {
    const auto end = std::chrono::steady_clock::now() + limit;
    for (bool calm = false; !calm && std::chrono::steady_clock::now() < end;) {
      const int64_t finished = finished_;
      std::this_thread::sleep_for(20ms);
      calm = begun_ == finished;
    }
  }

  const ServedShard& served_;
  ShardOffer offer_;
  int port_ = 0;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<bool> accepting_ = true;
  /// Those that await a client too. The queue must outlast them.
  std::atomic<int64_t> live_calls_ = 0;
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace

void serve(const ServedShard& served, Endpoint listen, const std::optional<TlsFiles>& tls) {
  // The address that was judged is the one that is bound, whatever a second look-up would give.
  const auto [address, is_loopback] = resolve(listen.host);
  if (!is_loopback && !tls) {
    fail<ValueError>(listen.host, " is not loopback, so it needs TLS with client authentication: ",
                     "--tls-cert, --tls-key and --tls-ca");
  }
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  Server server(served, {address, listen.port}, tls);
  listen.port = server.port();
  std::cout << "listening on " << listen.text() << '\n' << std::flush;
  int received = 0;
  sigwait(&stops, &received);
  server.stop();
}

}  // namespace rowkit::remote
