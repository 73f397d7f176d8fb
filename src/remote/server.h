#pragma once

#include <optional>
#include <string>

#include "core/endpoint.h"
#include "core/table_client.h"
#include "remote/mapped_file.h"

namespace rowkit::remote {

struct ServedShard {
  MappedFile file;
  std::string table;
  Shard shard;
  /// Only the shard's.
  Tensor rows;
};

/// Prints "listening on HOST:PORT", answers until SIGTERM or SIGINT, and finishes the requests that
/// have begun. No other thread may exist yet. Without `tls`, it listens only on loopback.
void serve(const ServedShard& served, Endpoint listen, const std::optional<TlsFiles>& tls);

}  // namespace rowkit::remote
