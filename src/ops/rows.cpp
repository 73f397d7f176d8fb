#include "ops/rows.h"

#include <algorithm>

#include "core/host_ids.h"
#include "core/layout.h"

namespace rowkit {

int64_t Padding::resolve(const Call& call, int64_t height) const {
  if (!index) return kNoPadding;
  if (*index < -height || (*index >= height && !may_be_sentinel)) {
    call.fail("padding_idx is ", *index, ", outside the table's ", height, " rows");
  }
  return *index < 0 ? *index + height : *index;
}

IdList IdList::whole(const Call& call, std::string_view name, const Tensor& argument) {
  call.expect_ids(name, argument);
  return {name, argument, 0, call.flat(argument)};
}

void IdList::check(const Call& call, int64_t height, int64_t padding) const {
  if (call.async() != nullptr) return check_during(call, {height, padding}, [] {});
  check_at_once(call, height, padding);
}

void IdList::check_during(const Call& call, IdBounds bounds, Callback<> meanwhile) const {
  if (!call.screen(ids, {&bounds, 1}, {}, meanwhile)) {
    check_at_once(call, bounds.height, bounds.padding);
  }
}

void IdList::check_at_once(const Call& call, int64_t height, int64_t padding) const {
  if (ids.size() == 0) return;
  const std::optional<int64_t> bad = call.run([&](Backend& backend, const Stream& stream) {
    return backend.find_bad_id(stream, ids, height, padding);
  });
  if (bad) call.fail<IndexError>(describe(*bad), ", outside the table's ", height, " rows");
}

std::string IdList::describe(int64_t i) const {
  Dims index = argument.shape();
  int64_t position = first + i;
  for (int dimension = index.size() - 1; dimension >= 0; --dimension) {
    index[dimension] = position % argument.shape()[dimension];
    position /= argument.shape()[dimension];
  }
  const int64_t value = host_ids(ids.view({}, {}, i * size_of(ids.dtype())))[0];
  return message(name, index.empty() ? "" : message('[', joined(index), ']'), " is ", value);
}

Tensor as_rows(const Call& call, const Tensor& values) {
  if (auto rows = view_as_rows(values)) return *std::move(rows);
  return call.run([&](auto&&...) {
    // The gradient of a plain sum is one value stretched over everything: one row of it will do.
    const Dims& strides = values.strides();
    const int64_t width = values.shape().back();
    if (std::all_of(strides.begin(), strides.end() - 1,
                    [](int64_t stride) { return stride == 0; })) {
      const Tensor row = values.view({width}, {strides.back()}).clone();
      return row.view({values.size() / width, width}, {0, row.strides()[0]});
    }
    return values.clone().reshape({values.size() / width, width});
  });
}

void write_rows(const Call& call, const Tensor& out, Callback<const Tensor&> write) {
  if (out.size() == 0) return;
  if (const auto rows = view_as_rows(out)) return write(*rows);
  const int64_t width = out.shape().back();
  const Tensor rows = call.empty({out.size() / width, width});
  write(rows);
  out.copy_from(rows.reshape(out.shape()));
}

}  // namespace rowkit
