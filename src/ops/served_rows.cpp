#include "ops/served_rows.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "core/endpoint.h"
#include "core/message.h"
#include "core/modules.h"
#include "ops/routing.h"

namespace rowkit {
namespace {

/// The process that first set out to reach a server. gRPC's threads do not survive a fork, and its
/// sockets would be the parent's, so a child must not touch it.
std::atomic<pid_t> grpc_process = 0;

void claim_grpc() {
  const pid_t self = getpid();
  if (pid_t owner = 0; grpc_process.compare_exchange_strong(owner, self) || owner == self) return;
  fail<RemoteError>(
      "this process was forked after its parent had reached a table server, and gRPC cannot go on "
      "after a fork; start workers with 'spawn' or 'forkserver', or connect only in the workers");
}

std::shared_ptr<TableClient> new_client(const std::vector<ShardAddress>& addresses,
                                        const RemoteOptions& options) {
  const std::filesystem::path module = own_module("remote");
  if (!std::filesystem::exists(module)) {
    fail<ValueError>(
        "this build of rowkit has no remote module; install libgrpc++-dev, libprotozero-dev and "
        "nlohmann-json3-dev, and build it again");
  }
  claim_grpc();
  auto* create = reinterpret_cast<decltype(&rowkit_new_table_client)>(
      module_entry("the remote module", module, "rowkit_new_table_client"));
  return {create(addresses, options), [](const TableClient* client) {
            if (grpc_process == getpid()) delete client;
          }};
}

template <class To, class From, class Convert>
std::vector<To> mapped(const std::vector<From>& items, const Convert& convert) {
  std::vector<To> converted(items.size());
  std::ranges::transform(items, converted.begin(), convert);
  return converted;
}

}  // namespace

RemoteOptions checked_options(RemoteOptions options) {
  constexpr int64_t kLongestTimeout = 1'000'000'000;
  if (const double seconds = options.timeout.count(); !(seconds > 0 && seconds <= kLongestTimeout))
    fail<ValueError>("timeout is ", seconds, ", expected above 0 and up to ", kLongestTimeout,
                     " s");
  if (options.tls) {
    for (std::filesystem::path* path : {&options.tls->ca, &options.tls->cert, &options.tls->key}) {
      if (path->empty())
        fail<ValueError>("TLS needs all three files: the ca, the cert and the key");
      *path = std::filesystem::absolute(*path);
    }
  }
  return options;
}

std::string ServedRows::Server::describe() const {
  return message(address.endpoint, " has ", shard());
}

ServedRows::ServedRows(const std::vector<ShardAddress>& addresses, const RemoteOptions& options)
    : options_(checked_options(options)) {
  if (addresses.empty()) fail<ValueError>("there are no endpoints, expected at least one");
  for (const auto& [endpoint, table] : addresses) {
    if (!Endpoint::parse(endpoint))
      fail<ValueError>("an endpoint is '", endpoint, "', expected host:port");
  }
  client_ = new_client(addresses, options_);
  for (const ShardOffer& offer : client_->describe())
    servers_.push_back({addresses[servers_.size()], offer, servers_.size()});
  const Server& first = servers_[0];
  for (const Server& server : servers_) {
    if (server.shard().width != first.shard().width || server.shard().dtype != first.shard().dtype)
      fail<ValueError>("the shards mismatch: ", first.describe(), ", but ", server.describe());
  }
  form_ = Tensor::empty({0, first.shard().width}, first.shard().dtype);
}

ServedRows::ServedRows(const std::vector<std::string>& endpoints, const std::string& table,
                       const RemoteOptions& options)
    : ServedRows(
          mapped<ShardAddress>(endpoints, [&](const auto& at) { return ShardAddress{at, table}; }),
          options) {
  std::ranges::sort(servers_, {},
                    [](const Server& s) { return std::pair(s.shard().begin, s.shard().end); });
  const auto expect_no_gap_before = [&](int64_t row) {
    if (edges_.back() < row)
      fail<ValueError>("the shards leave a gap: no server has rows ", edges_.back(), ':', row);
  };
  const Server* last = servers_.data();
  for (const Server& server : servers_) {
    const Shard& shard = server.shard();
    if (shard.height != last->shard().height)
      fail<ValueError>("the shards mismatch: ", last->describe(), ", but ", server.describe());
    if (shard.begin < edges_.back())
      fail<ValueError>("the shards overlap: ", last->describe(), ", and ", server.describe());
    expect_no_gap_before(shard.begin);
    edges_.push_back(shard.end);
    last = &server;
  }
  expect_no_gap_before(last->shard().height);
}

ServedRows::ServedRows(const std::vector<Section>& sections, const RemoteOptions& options)
    : ServedRows(mapped<ShardAddress>(sections, &Section::address), options) {
  edges_ = shard_edges(Call("height_sections", "the table", form_, Takes::floats),
                       mapped<int64_t>(sections, &Section::height));
  std::map<std::string, int64_t> rows_so_far;
  for (const Server& server : servers_) {
    const Shard& shard = server.shard();
    if (const int64_t height = sections[server.index].height; shard.rows() != height)
      fail<ValueError>(server.describe(), ", expected ", height, " rows, as in height_sections");
    // A whole tensor may go anywhere, but the parts of one must keep their order.
    int64_t& begin = rows_so_far[server.address.table];
    if (shard.rows() != shard.height && shard.begin != begin)
      fail<ValueError>(server.describe(), ", expected rows from ", begin,
                       ", by its place in epmap");
    begin += shard.rows();
  }
}

std::vector<std::string> ServedRows::endpoints() const {
  return mapped<std::string>(servers_, [](const Server& s) { return s.address.endpoint; });
}

void ServedRows::fetch(std::span<const int64_t> rows, std::span<const int64_t> starts,
                       const Tensor& out) const {
  claim_grpc();
  std::vector<ShardFetch> fetches(servers_.size());
  for (size_t i = 0; i < servers_.size(); ++i) {
    const Server& server = servers_[i];
    fetches[server.index] = {server.offer, rows.subspan(starts[i], starts[i + 1] - starts[i]),
                             out.data() + starts[i] * server.shard().row_bytes()};
  }
  client_->fetch(fetches);
}

}  // namespace rowkit
