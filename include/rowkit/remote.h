// Tables that `rowkit-serve` processes hold. The first use loads the module that speaks gRPC.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rowkit/error.h"
#include "rowkit/row_source.h"

namespace rowkit {

/// A table server did not answer in time, or no longer serves the rows that it did.
class RemoteError : public Error {
 public:
  using Error::Error;
};

/// PEM files, which are read for each new connection.
struct TlsFiles {
  /// The authorities that may sign the other side's certificate.
  std::filesystem::path ca;
  /// This side's certificate chain, and its private key.
  std::filesystem::path cert;
  std::filesystem::path key;
};

struct RemoteOptions {
  /// For the whole of one call, with its retries.
  std::chrono::duration<double> timeout{30};
  std::optional<TlsFiles> tls{};
};

/// A table for `lookup`, `pooled_lookup` and their gradients. Results go to the device of the ids.
/// Copies share their connections. A process that was forked after its parent had reached a table
/// server cannot reach one, and gets RemoteError.
class RemoteTable final : public RowSource {
 public:
  /// Asks each "host:port", in any order, what it has of the table. Together they must have each
  /// row once.
  RemoteTable(const std::vector<std::string>& endpoints, const std::string& name,
              const RemoteOptions& options = {});

  /// In the order of their rows.
  std::vector<std::string> endpoints() const;
  const std::string& name() const;
  const RemoteOptions& options() const;

  const Tensor& form() const override;
  const std::vector<int64_t>& edges() const override;
  void fetch(std::span<const int64_t> rows, std::span<const int64_t> starts,
             const Tensor& out) const override;

 private:
  std::shared_ptr<const class ServedRows> rows_;
};

/// How `run_op` reaches the servers of an `epmap`, from now on and for all threads.
void set_epmap_options(const RemoteOptions& options);

}  // namespace rowkit
