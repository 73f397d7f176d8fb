// The defaults of a back end's optional primitives.
#include "core/backend.h"

#include <algorithm>
#include <iterator>

#include "core/host_ids.h"
#include "core/message.h"

namespace rowkit {
namespace {

/// The parts' values, one part after another.
Tensor stacked_values(const TableTerms& parts, int64_t count) {
  const Tensor& first = parts[0]->values;
  if (parts.size() == 1) return first;
  Tensor all = Tensor::empty({count, first.shape()[1]}, first.dtype(), first.device());
  for (int64_t offset = 0; const RowTerms* part : parts) {
    all.view(part->values.shape(), all.strides(), offset).copy_from(part->values);
    offset += part->values.bytes();
  }
  return all;
}

/// A sparse gradient is the dense one of a table that has only the rows with terms.
MergedRows merge_by_rank(Backend& backend, const Stream& stream, const TableTerms& parts) {
  std::vector<int64_t> ids;
  std::vector<IdSegment> segments;
  for (const RowTerms* part : parts) {
    if (part->bags) {
      fail<DeviceError>("the ", backend.kind(),
                        " back end has no merge_rows, which pooled gradients need");
    }
    std::ranges::copy(host_ids(part->ids), std::back_inserter(ids));
    segments.push_back({part->ids.size(), 0, part->padding});
  }
  const std::vector<int64_t> edges{0, parts[0]->height};
  const std::optional<DistinctIds> distinct =
      backend.find_distinct(stream, {device_ids(ids, stream.device), segments, {&edges, 1}});
  if (!distinct) fail<DeviceError>("an id has changed since it was checked");

  const int64_t height = distinct->rows.size();
  const Tensor values = stacked_values(parts, std::ssize(ids));
  const Tensor sums = Tensor::zeros({height, values.shape()[1]}, values.dtype(), stream.device);
  if (sums.size() > 0) {
    backend.scatter_add(stream, {distinct->positions, values, height, height}, sums);
  }
  return {distinct->rows, sums};
}

}  // namespace

std::optional<int64_t> Backend::find_bad_id(const Stream& /*stream*/, const Tensor& ids,
                                            int64_t height, int64_t padding) {
  return cpu_backend().find_bad_id({}, ids.to({}), height, padding);
}

bool Backend::all_ids_valid(const Stream& stream, std::span<const IdCheck> lists) {
  return std::ranges::none_of(lists, [&](const IdCheck& list) {
    return find_bad_id(stream, list.ids, list.height, list.padding).has_value();
  });
}

bool Backend::try_gather(const Stream& stream, const Tensor& table, const Tensor& ids,
                         int64_t padding, const Tensor& out) {
  if (find_bad_id(stream, ids, table.shape()[0], padding)) return false;
  gather(stream, table, ids, padding, out);
  return true;
}

bool Backend::try_pool(const Stream& stream, std::span<const PoolJob> jobs) {
  std::vector<IdCheck> lists;
  for (const PoolJob& job : jobs) {
    if (job.ids.size() > 0) lists.push_back({job.ids, job.table.shape()[0], job.padding});
  }
  if (!all_ids_valid(stream, lists)) return false;
  pool(stream, jobs);
  return true;
}

void Backend::product_pair(const Stream& stream, const Sweep& sweep) {
  for (const auto [out, y] : {std::array{kOut, kY}, std::array{kSecondOut, kSecondY}}) {
    Sweep product(sweep.dtype);
    product.data = {sweep.data[out], sweep.data[kX], sweep.data[y]};
    for (const Axis& axis : sweep.axes) {
      product.append({axis.extent, {axis.stride[out], axis.stride[kX], axis.stride[y]}});
    }
    if (product.sums()) {
      reduce(stream, product);
    } else {
      simplify(product.axes);
      map(stream, MapOp::mul, product);
    }
  }
}

std::optional<DistinctIds> Backend::find_distinct(const Stream& stream, const ShardedIds& batch) {
  std::optional<DistinctIds> found =
      cpu_backend().find_distinct({}, {batch.ids.to({}), batch.segments, batch.edges});
  if (found) {
    found->rows = found->rows.to(stream.device);
    found->positions = found->positions.to(stream.device);
  }
  return found;
}

std::vector<MergedRows> Backend::merge_rows(const Stream& stream,
                                            std::span<const TableTerms> tables) {
  std::vector<MergedRows> merged;
  for (const TableTerms& parts : tables) merged.push_back(merge_by_rank(*this, stream, parts));
  return merged;
}

void Backend::update_rows(const Stream& /*stream*/, std::span<const RowUpdate> /*updates*/) {
  fail<DeviceError>("the ", kind(), " back end has no update_rows, which the optimizers need");
}

void Backend::pool(const Stream& /*stream*/, std::span<const PoolJob> /*jobs*/) {
  fail<DeviceError>("the ", kind(), " back end has no pool, which pooled lookup needs");
}

void Backend::pool_dots(const Stream& /*stream*/, const PoolJob& /*job*/, const Tensor& /*out*/) {
  fail<DeviceError>("the ", kind(),
                    " back end has no pool_dots, which the weights' gradient needs");
}

}  // namespace rowkit
