#include "ops/sparse_rows.h"

#include <atomic>
#include <bit>
#include <memory>
#include <utility>

#include "ops/rows.h"
#include "ops/table_grad.h"

namespace rowkit {

struct SparseRows::Keys {
  Keys(const Tensor& list, int64_t table_height, bool are_merged)
      : rows(list.read_only()), height(table_height), merged(are_merged) {}
  ~Keys() { delete index.load(); }
  Keys(const Keys&) = delete;
  Keys& operator=(const Keys&) = delete;

  Tensor rows;
  int64_t height;
  bool merged;
  /// Owned. Not behind a lock, which a fork could leave held.
  mutable std::atomic<const KeyIndex*> index = nullptr;
};

namespace {

/// Of ids that are not negative, so that an int32 is the low half of its int64 on any device.
Tensor int64_copy(const Tensor& ids) {
  static_assert(std::endian::native == std::endian::little);
  if (ids.dtype() == DType::int64) return ids.clone();
  const Tensor wide = Tensor::zeros(ids.shape(), DType::int64, ids.device());
  Tensor::borrow(wide.data<void>(), DType::int32, ids.shape(), {wide.strides(), wide.device()})
      .copy_from(ids);
  return wide;
}

void expect_row_for_each_key(const Call& call, const Tensor& rows, const Tensor& values) {
  call.expect_ids("rows", rows);
  call.expect_rank("rows", rows, 1);
  call.expect_rank("values", values, 2);
  call.expect_shape("values", values, {rows.size(), values.shape()[1]});
}

}  // namespace

SparseRows::SparseRows(const Tensor& rows, Tensor values, int64_t height)
    : values_(std::move(values)) {
  const Call call("SparseRows", "values", values_, Takes::floats);
  expect_row_for_each_key(call, rows, values_);
  if (height < 0) call.fail("height is ", height, ", expected 0 or more");
  const IdList list = IdList::whole(call, "rows", rows);
  list.check(call, height, kNoPadding);
  const Tensor copy = call.run([&](auto&&...) { return int64_copy(list.ids); });
  keys_ = std::make_shared<Keys>(copy, height, false);
}

SparseRows::SparseRows(std::shared_ptr<const Keys> keys, Tensor values)
    : keys_(std::move(keys)), values_(std::move(values)) {}

const Tensor& SparseRows::rows() const { return keys_->rows; }
int64_t SparseRows::height() const { return keys_->height; }

SparseRows SparseRows::merged() const {
  const Call call("SparseRows.merged", "values", values_, Takes::floats);
  return sparse_sum(call, SparseRowsAccess::terms(call, *this));
}

Tensor SparseRows::to_dense() const {
  const Call call("SparseRows.to_dense", "values", values_, Takes::floats);
  return dense_sum(call, SparseRowsAccess::terms(call, *this));
}

SparseRows SparseRows::with_values(Tensor values) const {
  expect_row_for_each_key(Call("SparseRows", "values", values, Takes::floats), rows(), values);
  return {keys_, std::move(values)};
}

SparseRows SparseRowsAccess::from_merged(const MergedRows& merged, int64_t height) {
  return {std::make_shared<SparseRows::Keys>(merged.rows, height, true), merged.values};
}

RowTerms SparseRowsAccess::terms(const Call& call, const SparseRows& sparse) {
  return {.ids = sparse.rows(),
          .values = as_rows(call, sparse.values()),
          .height = sparse.height(),
          .merged = sparse.keys_->merged};
}

const KeyIndex& SparseRowsAccess::index(const Call& call, const SparseRows& sparse) {
  const KeyIndex* known = sparse.keys_->index;
  if (known != nullptr) return *known;
  auto built =
      std::make_unique<KeyIndex>(sparse.rows(), call.async() != nullptr ? call.device() : Device{});
  return sparse.keys_->index.compare_exchange_strong(known, built.get()) ? *built.release()
                                                                         : *known;
}

}  // namespace rowkit
