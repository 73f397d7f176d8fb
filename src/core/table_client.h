// What the remote module supplies: a way to reach the servers of one table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "rowkit/remote.h"

namespace rowkit {

struct ShardAddress {
  /// "host:port".
  std::string endpoint;
  std::string table;

  friend auto operator<=>(const ShardAddress&, const ShardAddress&) = default;
};

/// What one server has: the rows from `begin` up to `end` of a [height, width] table.
struct Shard {
  int64_t height = 0;
  int64_t width = 0;
  DType dtype = DType::float32;
  int64_t begin = 0;
  int64_t end = 0;

  int64_t rows() const { return end - begin; }
  int64_t row_bytes() const { return width * size_of(dtype); }
  friend bool operator==(const Shard&, const Shard&) = default;
};

inline std::ostream& operator<<(std::ostream& text, const Shard& shard) {
  return text << "rows " << shard.begin << ':' << shard.end << " of a (" << shard.height << ", "
              << shard.width << ") " << name_of(shard.dtype) << " table";
}

struct ShardOffer {
  Shard shard;
  /// The most rows that one request may ask for.
  int64_t max_ids = 0;
};

struct ShardFetch {
  /// The fetch fails unless the server still has this shard.
  ShardOffer offer;
  /// Counted from the start of the shard.
  std::span<const int64_t> ids;
  std::byte* rows = nullptr;
};

/// Each call asks all of the servers at once, and has one entry for each, in the order of their
/// addresses. Any number of threads may call. An unknown table is a ValueError, and any other
/// failure a RemoteError.
class TableClient {
 public:
  virtual ~TableClient() = default;
  virtual std::vector<ShardOffer> describe() = 0;
  virtual void fetch(std::span<const ShardFetch> fetches) = 0;
};

}  // namespace rowkit

/// The entry point of the module, which is only ever built together with librowkit.
extern "C" [[gnu::visibility("default")]] rowkit::TableClient* rowkit_new_table_client(
    const std::vector<rowkit::ShardAddress>& addresses, const rowkit::RemoteOptions& options);
