#include "ops/lookup.h"

#include "core/layout.h"
#include "ops/sparse_rows.h"
#include "rowkit/lookup.h"

namespace rowkit {
namespace {

Dims shape_of_rows(const Call& call, const Tensor& ids, int64_t width) {
  if (ids.rank() == kMaxRank) {
    call.fail("ids has rank ", kMaxRank, ", expected less, as a result's rank is at most ",
              kMaxRank);
  }
  Dims shape = ids.shape();
  shape.push_back(width);
  return shape;
}

Tensor lookup_output(const Call& call, const Tensor& table, const Tensor& ids,
                     const std::optional<Tensor>& out) {
  call.expect_ids("ids", ids);
  Tensor result = call.output(shape_of_rows(call, ids, table.shape()[1]), out);
  if (out) {
    call.expect_apart("out", result, "table", table);
    call.expect_apart("out", result, "ids", ids);
  }
  return result;
}

void gather_into(const Call& call, const Tensor& out, const Tensor& table, const Tensor& list,
                 int64_t padding) {
  if (out.size() == 0) return;
  call.run([&](Backend& backend, const Stream& stream) {
    if (const auto rows = view_as_rows(out)) {
      return backend.gather(stream, table, list, padding, *rows);
    }
    const Tensor rows = Tensor::empty({list.size(), table.shape()[1]}, out.dtype(), out.device());
    backend.gather(stream, table, list, padding, rows);
    out.copy_from(rows.reshape(out.shape()));
  });
}

}  // namespace

Tensor lookup_in(const Call& call, const Tensor& table, const Tensor& ids, const Padding& padding,
                 const std::optional<Tensor>& out) {
  call.expect_rank("table", table, 2);
  const int64_t height = table.shape()[0];
  const int64_t padding_id = padding.resolve(call, height);
  Tensor result = lookup_output(call, table, ids, out);
  gather_into(call, result, table, checked_ids(call, "ids", ids, height, padding_id), padding_id);
  return result;
}

Tensor lookup_in(const Call& call, const SparseRows& table, const Tensor& ids,
                 const Padding& padding, const std::optional<Tensor>& out) {
  const int64_t padding_id = padding.resolve(call, table.height());
  Tensor result = lookup_output(call, table.values(), ids, out);
  const Tensor keys = checked_ids(call, "ids", ids, table.height(), padding_id);
  const Tensor positions = call.run([&](auto&&...) {
    const Tensor found = Tensor::empty(keys.shape(), DType::int64);
    if (const auto missing = SparseRowsAccess::index(table).translate(keys.to({}), padding_id,
                                                                      found.data<int64_t>())) {
      call.fail<IndexError>(describe_id("ids", ids, *missing), ", which is not among the table's ",
                            table.rows().size(), " keys");
    }
    return found.to(call.device());
  });
  gather_into(call, result, table.values(), positions, table.rows().size());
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
  return {checked_ids(call, "ids", ids, num_rows, padding_id), as_rows(call, grad), num_rows,
          padding_id};
}

Tensor lookup(const Tensor& table, const Tensor& ids, const LookupOptions& options) {
  const Call call("lookup", "table", table, Takes::floats);
  return lookup_in(call, table, ids, {options.padding_idx}, options.out);
}

Tensor lookup(const SparseRows& table, const Tensor& ids, const LookupOptions& options) {
  const Call call("lookup", "table", table.values(), Takes::floats);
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
  return SparseRowsAccess::sum_of(call,
                                  gradient_terms(call, grad, ids, num_rows, {options.padding_idx}));
}

}  // namespace rowkit
