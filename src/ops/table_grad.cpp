// Sums of the terms of a table's gradient.
#include "ops/table_grad.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/lookup.h"
#include "ops/sparse_rows.h"

namespace rowkit {
namespace {

SparseRows no_rows(const Call& call, const Dims& shape) {
  const MergedRows none{Tensor::empty({0}, DType::int64, call.device()), call.empty({0, shape[1]})};
  return SparseRowsAccess::from_merged(none, shape[0]);
}

std::vector<MergedRows> merge(const Call& call, std::span<const TableTerms> tables) {
  return call.run(
      [&](Backend& backend, const Stream& stream) { return backend.merge_rows(stream, tables); });
}

/// Each table's terms, checked. `first` is the call on the first table.
std::vector<TableTerms> terms_by_table(const Call& first, std::string_view op,
                                       std::span<const Tensor> tables,
                                       std::span<const TableGrad> grads) {
  std::vector<TableTerms> all;
  all.reserve(tables.size());
  for (const Tensor& table : tables) {
    first.expect_device("a table", table);
    const Call call(op, "table", table, Takes::floats);
    all.push_back(TableGradAccess::terms_for(call, table, grads[all.size()]));
  }
  return all;
}

/// `dense_grads` without learning the number of rows that have terms.
std::vector<Tensor> scatter_each(const Call& first, std::span<const Tensor> tables,
                                 std::vector<TableTerms> terms) {
  std::vector<Tensor> sums;
  first.run([&](Backend&, const Stream& stream) {
    for (const Tensor& table : tables) {
      if (table.size() == 0) terms[sums.size()].clear();
      sums.push_back(Tensor::zeros(table.shape(), table.dtype(), table.device()));
    }
    first.async()->scatter_tables(stream, terms, sums);
  });
  return sums;
}

/// 0 to height - 1. A device gets the first few and doubles them, since a long upload would wait.
Tensor all_rows(int64_t height, Device device) {
  constexpr int64_t kUploaded = 256;
  const Tensor first =
      Tensor::empty({device.is_cpu() ? height : std::min(height, kUploaded)}, DType::int64);
  std::iota(first.data<int64_t>(), first.data<int64_t>() + first.size(), int64_t{0});
  if (first.size() == height) return first.to(device);
  Tensor rows = Tensor::empty({height}, DType::int64, device);
  const auto part = [&](int64_t begin, int64_t count) {
    return rows.view({count}, rows.strides(), begin * rows.strides()[0]);
  };
  part(0, kUploaded).copy_from(first);
  for (int64_t done = kUploaded; done < height; done *= 2) {
    const int64_t count = std::min(done, height - done);
    add(part(0, count), done, {.out = part(done, count)});
  }
  return rows;
}

void expect_one_each(std::string_view op, std::span<const Tensor> tables,
                     std::span<const TableGrad> grads) {
  if (tables.size() != grads.size()) {
    fail<ValueError>(op, ": got ", grads.size(), " gradients for ", tables.size(), " tables");
  }
}

}  // namespace

TableGrad::TableGrad(const SparseRows& rows) {
  const Call call("TableGrad", "values", rows.values(), Takes::floats);
  *this = TableGradAccess::of(SparseRowsAccess::terms(call, rows));
}

TableGrad TableGrad::of_lookup(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                               const LookupGradOptions& options) {
  const Call call("lookup_grad", "grad", grad, Takes::floats);
  return TableGradAccess::of(
      gradient_terms(call, grad, call.copy(ids), num_rows, {options.padding_idx}));
}

TableGrad TableGrad::of_dense(const Tensor& grad) {
  const Call call("TableGrad", "grad", grad, Takes::floats);
  call.expect_rank("grad", grad, 2);
  const int64_t height = grad.shape()[0];
  return TableGradAccess::of(
      {.ids = call.run([&](auto&&...) { return all_rows(height, call.device()); }),
       .values = as_rows(call, grad),
       .height = height,
       .merged = true});
}

TableGrad& TableGrad::operator+=(const TableGrad& more) {
  // Copied first, as `more` may be this gradient itself.
  for (auto& part : std::vector(more.parts_)) parts_.push_back(std::move(part));
  return *this;
}

TableGrad TableGradAccess::of(RowTerms terms) {
  TableGrad grad;
  grad.parts_.push_back(std::make_shared<const RowTerms>(std::move(terms)));
  return grad;
}

TableTerms TableGradAccess::terms_for(const Call& call, const Tensor& table,
                                      const TableGrad& grad) {
  call.expect_rank("table", table, 2);
  TableTerms terms;
  for (const auto& part : grad.parts_) {
    call.expect_values("grad", part->values);
    if (const Dims shape{part->height, part->values.shape()[1]}; shape != table.shape()) {
      call.fail("grad stands for shape ", shape, ", expected the table's ", table.shape());
    }
    if (part->ids.size() > 0) terms.push_back(part.get());
  }
  return terms;
}

std::vector<TableGrad> borrow_rows(std::span<const GivenRows> lists) {
  if (lists.empty()) return {};
  const auto call_on = [](const GivenRows& list) {
    return Call("lookup_grad", "grad", list.values, Takes::floats);
  };
  // One wait for a device covers all the lists. They are checked singly only to name a bad row.
  std::optional<TrustedIds> trusted;
  const Call call = call_on(lists[0]);
  if (call.async() != nullptr &&
      reporting_on(*call.async(), current_stream(call.device())) == Reporting::now) {
    std::vector<IdCheck> checks;
    for (const GivenRows& list : lists) {
      const Tensor rows = IdList::whole(call, "ids", list.rows).ids;
      if (rows.size() > 0) checks.push_back({rows, list.height});
    }
    const auto all_valid = [&](Backend& backend, const Stream& stream) {
      return backend.all_ids_valid(stream, checks);
    };
    if (call.run(all_valid)) trusted.emplace();
  }
  std::vector<TableGrad> grads;
  grads.reserve(lists.size());
  for (const GivenRows& list : lists) {
    grads.push_back(TableGradAccess::of(
        gradient_terms(call_on(list), list.values, list.rows, list.height, {})));
  }
  return grads;
}

SparseRows sparse_sum(const Call& call, const RowTerms& terms) {
  if (terms.ids.size() == 0) return no_rows(call, {terms.height, terms.values.shape()[1]});
  const TableTerms table{&terms};
  return SparseRowsAccess::from_merged(merge(call, {&table, 1})[0], terms.height);
}

Tensor dense_sum(const Call& call, const RowTerms& terms) {
  if (terms.bags && call.async() == nullptr) {
    return dense_sum(call, SparseRowsAccess::terms(call, sparse_sum(call, terms)));
  }
  Tensor out = call.zeros({terms.height, terms.values.shape()[1]});
  if (out.size() > 0 && terms.ids.size() > 0) {
    call.run(
        [&](Backend& backend, const Stream& stream) { backend.scatter_add(stream, terms, out); });
  }
  return out;
}

std::vector<SparseRows> sparse_grads(std::span<const Tensor> tables,
                                     std::span<const TableGrad> grads) {
  constexpr std::string_view kOp = "sparse_grads";
  expect_one_each(kOp, tables, grads);
  if (tables.empty()) return {};
  const Call first(kOp, "the first table", tables[0], Takes::floats);
  const std::vector<TableTerms> terms = terms_by_table(first, kOp, tables, grads);
  std::vector<TableTerms> work = terms;
  std::erase(work, TableTerms());
  const std::vector<MergedRows> merged = merge(first, work);
  std::vector<SparseRows> sums;
  sums.reserve(tables.size());
  for (size_t i = 0, next = 0; i < tables.size(); ++i) {
    const Dims& shape = tables[i].shape();
    sums.push_back(terms[i].empty() ? no_rows({kOp, "table", tables[i], Takes::floats}, shape)
                                    : SparseRowsAccess::from_merged(merged[next++], shape[0]));
  }
  return sums;
}

std::vector<Tensor> dense_grads(std::span<const Tensor> tables, std::span<const TableGrad> grads) {
  constexpr std::string_view kOp = "dense_grads";
  expect_one_each(kOp, tables, grads);
  if (tables.empty()) return {};
  const Call call(kOp, "table", tables[0], Takes::floats);
  if (call.async() != nullptr)
    return scatter_each(call, tables, terms_by_table(call, kOp, tables, grads));
  if (tables.size() == 1) {
    const TableTerms terms = TableGradAccess::terms_for(call, tables[0], grads[0]);
    if (terms.size() == 1) return {dense_sum(call, *terms[0])};
  }
  std::vector<Tensor> sums;
  for (const SparseRows& rows : sparse_grads(tables, grads)) sums.push_back(rows.to_dense());
  return sums;
}

}  // namespace rowkit
