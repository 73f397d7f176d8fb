#include "remote/server.h"

#include <grpc/grpc.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>

#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <iostream>
#include <thread>

#include "remote/service.h"
#include "remote/wire.h"
#include "rowkit/runtime.h"

namespace rowkit::remote {
namespace {

using namespace std::chrono_literals;

/// On one connection. It bounds the memory that a client that does not read can tie up.
constexpr int kMaxOpenRequests = 128;
/// How long the requests that have begun may take, once the server has been told to stop.
constexpr auto kStopLimit = 20s;
/// How often the health is looked at, for a client that watches it.
constexpr auto kWatchInterval = 100ms;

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
      : service_(served) {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kBulkSettings) builder.AddChannelArgument(name, value);
    // Else a second server on the port would start, and silently take some of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxOpenRequests);
    builder.SetMaxReceiveMessageSize(kMessageBytes);
    builder.AddListeningPort(address.text(), credentials_for(tls), &port_);
    builder.RegisterAsyncGenericService(&calls_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail<ValueError>("cannot listen on ", address.text(), tls ? " with these TLS files" : "",
                       "; gRPC's reason is above");
    }

    // Requests run side by side, each on one thread.
    const int threads = get_num_threads();
    set_num_threads(1);
    for (int i = 0; i < kMaxOpenRequests; ++i) await_call();
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
  }

  uint16_t port() const { return port_; }

  void stop() {
    service_.announce_stop();
    // gRPC refuses the requests that it has not yet read, so those that are on their way go first.
    await_lull(500ms);
    accepting_ = false;
    const auto closing = std::async(std::launch::async, [&] { server_->Shutdown(); });
    await_lull(kStopLimit);
    // It would also wait for idle clients to hang up.
    while (closing.wait_for(100ms) != std::future_status::ready)
      grpc_server_cancel_all_calls(server_->c_server());
    while (live_calls_ > 0) std::this_thread::sleep_for(1ms);
    queue_->Shutdown();
    workers_.clear();
  }

 private:
  struct Call;

  /// What the queue hands back.
  struct Event {
    Call& call;
  };

  struct Call {
    enum class Awaits : uint8_t { client, request, next_look, delivery } awaits = Awaits::client;
    /// What it awaits has come.
    Event progress{*this};
    /// It is over for the client, who may have hung up.
    Event end{*this};
    /// Of those two, how many may yet come.
    std::atomic<int> open_events = 2;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
    /// Only for a Watch.
    std::optional<Health> reported;
    std::unique_ptr<grpc::Alarm> alarm;
  };

  void await_call() {
    ++live_calls_;
    auto* call = new Call;
    call->context.AsyncNotifyWhenDone(&call->end);
    calls_.RequestCall(&call->context, &call->stream, queue_.get(), queue_.get(), &call->progress);
  }

  void work() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      Call& call = static_cast<Event*>(tag)->call;
      if (tag == &call.progress && advance(call, ok)) continue;
      if (--call.open_events > 0) continue;
      if (call.awaits != Call::Awaits::client) ++finished_;
      delete &call;
      --live_calls_;
    }
  }

  /// False when the call awaits nothing more.
  bool advance(Call& call, bool ok) {
    if (call.awaits == Call::Awaits::delivery) return false;
    if (call.awaits == Call::Awaits::client) {
      if (!ok) {
        // A call that never began gets no end.
        --call.open_events;
        return false;
      }
      ++begun_;
      call.awaits = Call::Awaits::request;
      if (accepting_) await_call();
      call.stream.Read(&call.request, &call.progress);
    } else if (call.context.method() == kWatchMethod) {
      if (!ok || call.open_events == 1) return false;
      watch(call);
    } else {
      call.awaits = Call::Awaits::delivery;
      grpc::ByteBuffer reply;
      const grpc::Status status = service_.answer(call.context.method(), call.request, reply);
      if (status.ok()) {
        call.stream.WriteAndFinish(reply, {}, status, &call.progress);
      } else {
        call.stream.Finish(status, &call.progress);
      }
    }
    return true;
  }

  void watch(Call& call) {
    call.awaits = Call::Awaits::next_look;
    const bool stopping = service_.is_stopping();
    if (const Health now = service_.health(call.request); now != call.reported) {
      call.reported = now;
      call.stream.Write(to_buffer(encode_health(now)), &call.progress);
    } else if (stopping) {
      call.awaits = Call::Awaits::delivery;
      call.stream.Finish({grpc::UNAVAILABLE, "the server is stopping"}, &call.progress);
    } else {
      call.alarm = std::make_unique<grpc::Alarm>();
      call.alarm->Set(queue_.get(), from_now(kWatchInterval), &call.progress);
    }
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

  Service service_;
  int port_ = 0;
  grpc::AsyncGenericService calls_;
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
