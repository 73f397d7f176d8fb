// The module that librowkit loads to reach table servers.
#include <grpc/grpc.h>
#include <grpcpp/alarm.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <mutex>

#include "remote/messages.h"
#include "remote/wire.h"

namespace rowkit::remote {
namespace {

/// A fetch is cut into requests for about this much, so that a server gathers some rows while
/// others travel, and each reply is copied while it is in cache.
constexpr int64_t kReplyBytes = 768 << 10;
/// How many requests of one call may be under way to one server.
constexpr int64_t kWindow = 3;
constexpr Seconds kFirstPause{0.002};
constexpr Seconds kLongestPause{0.25};

/// The connection to one server.
class Link {
 public:
  Link(ShardAddress address, std::optional<TlsFiles> tls)
      : address_(std::move(address)), tls_(std::move(tls)) {}

  const ShardAddress& address() const { return address_; }

  std::shared_ptr<grpc::Channel> channel() {
    const std::scoped_lock lock(mutex_);
    if (!channel_) channel_ = open();
    return channel_;
  }

  /// A channel that has failed waits ever longer before it connects again. A new one does not.
  void discard(const std::shared_ptr<grpc::Channel>& failed) {
    const std::scoped_lock lock(mutex_);
    if (channel_ == failed) channel_.reset();
  }

 private:
  std::shared_ptr<grpc::Channel> open() const {
    grpc::ChannelArguments arguments;
    for (const auto& [name, value] : kBulkSettings) arguments.SetInt(name, value);
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // Else a new channel would inherit the connection, and the wait, of an old one.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    const auto credentials =
        tls_ ? grpc::SslCredentials({read_pem(tls_->ca), read_pem(tls_->key), read_pem(tls_->cert)})
             : grpc::InsecureChannelCredentials();
    return grpc::CreateCustomChannel("dns:///" + address_.endpoint, credentials, arguments);
  }

  ShardAddress address_;
  std::optional<TlsFiles> tls_;
  std::mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_;
};

/// The requests of one call to one server.
struct Errand {
  Link& link;
  int64_t requests;
  std::function<std::string(int64_t)> request;
  /// False if the reply is malformed.
  std::function<bool(int64_t, const grpc::ByteBuffer&)> accept;
  int64_t started = 0;
};

/// Runs errands side by side on the calling thread, under one deadline.
class Exchange {
 public:
  Exchange(const char* method, Seconds timeout)
      : method_(method), timeout_(timeout), deadline_(from_now(timeout)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() {
    for (Lane& lane : lanes_) {
      if (lane.attempt) lane.attempt->context.TryCancel();
      if (lane.alarm) lane.alarm->Cancel();
    }
    queue_.Shutdown();
    while (next_event() != nullptr) {
    }
  }

  void run(std::span<Errand> errands) {
    for (int64_t turn = 0; turn < kWindow; ++turn) {
      for (Errand& errand : errands) {
        if (errand.started < errand.requests) send(lanes_.emplace_back(errand, errand.started++));
      }
    }
    for (size_t busy = lanes_.size(); busy > 0;) {
      Lane& lane = *next_event();
      if (!lane.attempt) {
        send(lane);
      } else if (!lane.attempt->status.ok()) {
        retry_or_fail(lane);
      } else if (!advance(lane)) {
        --busy;
      }
    }
  }

 private:
  struct Attempt {
    std::shared_ptr<grpc::Channel> channel;
    grpc::ClientContext context;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  /// Sends an errand's requests one after another. It waits for either its attempt or its alarm.
  struct Lane {
    Errand& errand;
    int64_t request;
    std::unique_ptr<Attempt> attempt{};
    std::unique_ptr<grpc::Alarm> alarm{};
    Seconds pause = kFirstPause;
    std::string last_failure{};
  };

  Lane* next_event() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) ? static_cast<Lane*>(tag) : nullptr;
  }

  void send(Lane& lane) {
    const grpc::ByteBuffer request = to_buffer(lane.errand.request(lane.request));
    lane.attempt = std::make_unique<Attempt>();
    Attempt& attempt = *lane.attempt;
    attempt.channel = lane.errand.link.channel();
    attempt.context.set_deadline(deadline_);
    const auto call = grpc::GenericStub(attempt.channel)
                          .PrepareUnaryCall(&attempt.context, method_, request, &queue_);
    call->StartCall();
    call->Finish(&attempt.reply, &attempt.status, &lane);
  }

  /// Takes a reply, having first sent the next request. False if there is none.
  bool advance(Lane& lane) {
    Errand& errand = lane.errand;
    const std::unique_ptr<Attempt> done = std::move(lane.attempt);
    const int64_t answered = lane.request;
    if (errand.started < errand.requests) {
      lane.request = errand.started++;
      lane.last_failure.clear();
      send(lane);
    }
    if (!errand.accept(answered, done->reply))
      fail<RemoteError>(errand.link.address().endpoint, " sent a malformed reply");
    return lane.attempt != nullptr;
  }

  void retry_or_fail(Lane& lane) {
    const std::unique_ptr<Attempt> failed = std::move(lane.attempt);
    const std::string& endpoint = lane.errand.link.address().endpoint;
    const std::string cause = failed->status.error_message();
    lane.errand.link.discard(failed->channel);
    switch (failed->status.error_code()) {
      case grpc::UNAVAILABLE:
      case grpc::CANCELLED:  // by a server that is stopping
        lane.last_failure = ": " + cause;
        break;
      case grpc::DEADLINE_EXCEEDED:
        break;
      case grpc::NOT_FOUND:
        fail<ValueError>(endpoint, ": ", cause);
      default:
        fail<RemoteError>(endpoint, ": ", cause);
    }
    if (gpr_time_cmp(from_now({}), deadline_) >= 0) {
      fail<RemoteError>(endpoint, " did not answer within the timeout of ", timeout_.count(), " s",
                        lane.last_failure);
    }
    lane.alarm = std::make_unique<grpc::Alarm>();
    lane.alarm->Set(&queue_, gpr_time_min(from_now(lane.pause), deadline_), &lane);
    lane.pause = std::min(2 * lane.pause, kLongestPause);
  }

  std::string method_;
  Seconds timeout_;
  gpr_timespec deadline_;
  grpc::CompletionQueue queue_;
  std::deque<Lane> lanes_;
};

/// Copies the rows of a LookupResponse straight from the buffers that the socket filled.
bool unpack_rows(const grpc::ByteBuffer& reply, std::span<std::byte> rows) {
  const std::string expected = encode_rows_prefix(std::ssize(rows));
  std::string prefix;
  for (const grpc::Slice& slice : slices_of(reply)) {
    const size_t skipped = std::min(slice.size(), expected.size() - prefix.size());
    prefix.append(slice.begin(), slice.begin() + skipped);
    const size_t copied = std::min(slice.size() - skipped, rows.size());
    std::memcpy(rows.data(), slice.begin() + skipped, copied);
    rows = rows.subspan(copied);
  }
  return prefix == expected && rows.empty();
}

Errand fetch_errand(Link& link, const ShardFetch& fetch) {
  const int64_t row_bytes = fetch.offer.shard.row_bytes();
  const int64_t count = std::ssize(fetch.ids);
  const int64_t step = std::clamp<int64_t>(kReplyBytes / row_bytes, 1, fetch.offer.max_ids);
  const auto ids_in = [=](int64_t i) { return std::min(step, count - i * step); };
  return {link, (count + step - 1) / step,
          [=, &link, &fetch](int64_t i) {
            return encode_request(link.address().table, fetch.ids.subspan(i * step, ids_in(i)),
                                  fetch.offer.shard);
          },
          [=, &fetch](int64_t i, const grpc::ByteBuffer& reply) {
            std::byte* first = fetch.rows + i * step * row_bytes;
            return unpack_rows(reply, {first, first + ids_in(i) * row_bytes});
          }};
}

class GrpcClient final : public TableClient {
 public:
  GrpcClient(const std::vector<ShardAddress>& addresses, const RemoteOptions& options)
      : timeout_(options.timeout) {
    for (const ShardAddress& address : addresses) links_.emplace_back(address, options.tls);
  }

  std::vector<ShardOffer> describe() override {
    std::vector<ShardOffer> offers(links_.size());
    std::vector<Errand> errands;
    errands.reserve(links_.size());
    for (size_t i = 0; i < links_.size(); ++i) {
      errands.push_back({links_[i], 1,
                         [&, i](int64_t) { return encode_request(links_[i].address().table); },
                         [&, i](int64_t, const grpc::ByteBuffer& reply) {
                           const std::optional<ShardOffer> offer = decode_offer(to_bytes(reply));
                           if (offer) offers[i] = *offer;
                           return offer.has_value();
                         }});
    }
    Exchange(kDescribeMethod, timeout_).run(errands);
    return offers;
  }

  void fetch(std::span<const ShardFetch> fetches) override {
    std::vector<Errand> errands;
    errands.reserve(links_.size());
    for (size_t i = 0; i < links_.size(); ++i)
      errands.push_back(fetch_errand(links_[i], fetches[i]));
    Exchange(kLookupMethod, timeout_).run(errands);
  }

 private:
  Seconds timeout_;
  std::deque<Link> links_;
};

}  // namespace
}  // namespace rowkit::remote

rowkit::TableClient* rowkit_new_table_client(const std::vector<rowkit::ShardAddress>& addresses,
                                             const rowkit::RemoteOptions& options) {
  // Never undone: gRPC would otherwise stop and start its threads with its last and first channel.
  grpc_init();
  // Until it has freed a block this large, glibc gives the pages of gRPC's read buffers back to the
  // kernel after each reply, and faulting them in again takes a third of a fetch's time.
  ::operator delete(::operator new(size_t{16} << 20));
  return new rowkit::remote::GrpcClient(addresses, options);
}
