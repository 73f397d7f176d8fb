#include "ops/lookup.h"

#include "ops/routing.h"
#include "ops/sparse_rows.h"
#include "ops/table_grad.h"
#include "rowkit/remote.h"

namespace rowkit {
namespace {

RowPositions fetch_rows(const Call& call, const RowSource& source, const Tensor& ids,
                        int64_t padding) {
  const DistinctIds distinct = route(call, ids, source.edges(), padding);
  const int64_t count = distinct.rows.size();
  return call.run([&](auto&&...) {
    const Tensor rows = Tensor::empty({count, source.width()}, source.dtype());
    const Tensor wanted = distinct.rows.to({});
    try {
      if (rows.size() > 0)
        source.fetch({wanted.data<int64_t>(), static_cast<size_t>(count)}, distinct.starts, rows);
    } catch (const RemoteError& error) {
      call.fail<RemoteError>(error.what());
    } catch (const ValueError& error) {
      call.fail(error.what());
    }
    return RowPositions{rows.to(call.device()), distinct.positions, count};
  });
}

}  // namespace

Dims shape_of_rows(const Call& call, const Tensor& ids, int64_t width) {
  if (ids.rank() == kMaxRank) {
    call.fail("ids has rank ", kMaxRank, ", expected less, as a result's rank is at most ",
              kMaxRank);
  }
  Dims shape = ids.shape();
  shape.push_back(width);
  return shape;
}

Call table_call(std::string_view op, std::string_view name, const Table& table, const Tensor& ids) {
  if (table.source() == nullptr) return {op, name, table.values(), Takes::floats};
  const Tensor like_ids =
      Tensor::borrow(ids.data(), table.values().dtype(), {0}, {.device = ids.device()});
  return {op, "ids", like_ids, Takes::floats};
}

OneThread spare_the_pool(const Table& table, const Tensor& ids) {
  constexpr int64_t kVeryLargeBytes = 32 << 20;
  const RowSource* source = table.source();
  return OneThread(source != nullptr &&
                   source->width() * size_of(source->dtype()) < kVeryLargeBytes / (ids.size() + 1));
}

RowPositions locate_rows(const Call& call, const Table& table, const IdList& list,
                         int64_t padding) {
  if (table.is_dense()) {
    list.check(call, table.height(), padding);
    return {table.values(), list.ids, padding};
  }
  // A source is only ever the one table of a call, so the list is the whole argument.
  if (table.source() != nullptr) return fetch_rows(call, *table.source(), list.argument, padding);
  const int64_t keys = table.keyed()->rows().size();
  const KeyIndex& index =
      *call.run([&](auto&&...) { return &SparseRowsAccess::index(call, *table.keyed()); });
  if (call.async() != nullptr && list.ids.size() > 0) {
    const Tensor found = call.run([&](Backend&, const Stream& stream) {
      return call.async()->find_keys(stream, index.on_device(), list.ids, padding);
    });
    // A missing key is a bad position. If one is known of now, the host goes on to name it.
    const IdBounds bounds{keys, keys};
    if (call.screen(found, {&bounds, 1}, {}, [] {})) return {table.values(), found, keys};
  }
  list.check_at_once(call, table.height(), padding);
  return call.run([&](auto&&...) {
    const Tensor found = Tensor::empty(list.ids.shape(), DType::int64);

    if (const auto missing = index.translate(list.ids.to({}), padding, found.data<int64_t>())) {
      call.fail<IndexError>(list.describe(*missing), ", which is not among the table's ", keys,
                            " keys");
    }
    return RowPositions{table.values(), found.to(call.device()), keys};
  });
}

Tensor lookup_in(const Call& call, const Table& table, const Tensor& ids, const Padding& padding,
                 const std::optional<Tensor>& out) {
  const OneThread alone = spare_the_pool(table, ids);
  const Tensor& values = table.values();
  call.expect_rank("table", values, 2);
  call.expect_ids("ids", ids);
  const int64_t padding_id = padding.resolve(call, table.height());
  Tensor result = call.output(shape_of_rows(call, ids, values.shape()[1]), out);
  if (out) {
    call.expect_apart("out", result, "table", values);
    call.expect_apart("out", result, "ids", ids);
  }
  const IdList list = IdList::whole(call, "ids", ids);
  const auto gather = [&](const RowPositions& found) {
    write_rows(call, result, [&](const Tensor& rows) {
      call.run([&](Backend& backend, const Stream& stream) {
        backend.gather(stream, found.rows, found.positions, found.padding, rows);
      });
    });
  };
  if (!out && table.is_dense() && result.size() > 0) {
    if (call.async() != nullptr) {
      list.check_during(call, {table.height(), padding_id},
                        [&] { gather({values, list.ids, padding_id}); });
      return result;
    }
    const Tensor rows = result.reshape({list.ids.size(), values.shape()[1]});
    const auto try_gather = [&](Backend& backend, const Stream& stream) {
      return backend.try_gather(stream, values, list.ids, padding_id, rows);
    };
    if (call.run(try_gather)) return result;
  }
  gather(locate_rows(call, table, list, padding_id));
  return result;
}

RowTerms gradient_terms(const Call& call, const Tensor& grad, const Tensor& ids, int64_t num_rows,
                        const Padding& padding) {
  if (num_rows < 0) call.fail("num_rows is ", num_rows, ", expected 0 or more");
  call.expect_ids("ids", ids);
  if (grad.rank() != ids.rank() + 1) {
    call.fail("grad has shape ", grad.shape(), ", expected the shape of ids, ", ids.shape(),
              ", and one more dimension");
  }
  call.expect_shape("grad", grad, shape_of_rows(call, ids, grad.shape().back()));
  const int64_t padding_id = padding.resolve(call, num_rows);
  const IdList list = IdList::whole(call, "ids", ids);
  list.check(call, num_rows, padding_id);
  return {list.ids, as_rows(call, grad), num_rows, padding_id};
}

Tensor lookup(const Table& table, const Tensor& ids, const LookupOptions& options) {
  const Call call = table_call("lookup", "table", table, ids);
  return lookup_in(call, table, ids, {options.padding_idx}, options.out);
}

Tensor lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                   const LookupGradOptions& options) {
  const Call call("lookup_grad", "grad", grad, Takes::floats);
  return dense_sum(call, gradient_terms(call, grad, ids, num_rows, {options.padding_idx}));
}

SparseRows sparse_lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                              const LookupGradOptions& options) {
  const Call call("lookup_grad", "grad", grad, Takes::floats);
  return sparse_sum(call, gradient_terms(call, grad, ids, num_rows, {options.padding_idx}));
}

}  // namespace rowkit
