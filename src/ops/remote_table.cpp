#include "ops/naming_errors.h"
#include "ops/served_rows.h"
#include "rowkit/remote.h"

namespace rowkit {

RemoteTable::RemoteTable(const std::vector<std::string>& endpoints, const std::string& name,
                         const RemoteOptions& options)
    : rows_(naming_errors<ValueError, RemoteError>(
          "RemoteTable", [&] { return std::make_shared<ServedRows>(endpoints, name, options); })) {}

std::vector<std::string> RemoteTable::endpoints() const { return rows_->endpoints(); }
const std::string& RemoteTable::name() const { return rows_->first_table(); }
const RemoteOptions& RemoteTable::options() const { return rows_->options(); }
const Tensor& RemoteTable::form() const { return rows_->form(); }
const std::vector<int64_t>& RemoteTable::edges() const { return rows_->edges(); }

void RemoteTable::fetch(std::span<const int64_t> rows, std::span<const int64_t> starts,
                        const Tensor& out) const {
  rows_->fetch(rows, starts, out);
}

}  // namespace rowkit
