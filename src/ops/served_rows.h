// The rows of table servers: the part of the client that needs no gRPC.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/table_client.h"

namespace rowkit {

/// One entry of an `epmap`.
struct Section {
  ShardAddress address;
  int64_t height = 0;

  friend auto operator<=>(const Section&, const Section&) = default;
};

/// The same options, with paths that do not follow the working directory.
RemoteOptions checked_options(RemoteOptions options);

/// Errors do not name an operator.
class ServedRows final : public RowSource {
 public:
  /// The shards of one table, which tell their own places in it.
  ServedRows(const std::vector<std::string>& endpoints, const std::string& table,
             const RemoteOptions& options);
  /// Shards that are laid end to end, in this order.
  ServedRows(const std::vector<Section>& sections, const RemoteOptions& options);

  /// In the order of their rows.
  std::vector<std::string> endpoints() const;
  const std::string& first_table() const { return servers_[0].address.table; }
  const RemoteOptions& options() const { return options_; }

  const Tensor& form() const override { return form_; }
  const std::vector<int64_t>& edges() const override { return edges_; }
  void fetch(std::span<const int64_t> rows, std::span<const int64_t> starts,
             const Tensor& out) const override;

 private:
  struct Server {
    ShardAddress address;
    ShardOffer offer;
    /// Its place among the client's addresses.
    size_t index;

    const Shard& shard() const { return offer.shard; }
    std::string describe() const;
  };

  ServedRows(const std::vector<ShardAddress>& addresses, const RemoteOptions& options);

  RemoteOptions options_;
  std::shared_ptr<TableClient> client_;
  std::vector<Server> servers_;
  Tensor form_;
  std::vector<int64_t> edges_{0};
};

}  // namespace rowkit
