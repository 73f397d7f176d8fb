#include "ops/rows.h"

#include <algorithm>

#include "core/layout.h"

namespace rowkit {

int64_t Padding::resolve(const Call& call, int64_t height) const {
  if (!index) return kNoPadding;
  if (*index < -height || (*index >= height && !may_be_sentinel)) {
    call.fail("padding_idx is ", *index, ", outside the table's ", height, " rows");
  }
  return *index < 0 ? *index + height : *index;
}

Tensor checked_ids(const Call& call, std::string_view name, const Tensor& ids, int64_t height,
                   int64_t padding) {
  call.expect_ids(name, ids);
  return call.run([&](Backend& backend, const Stream& stream) {
    Tensor list = ids.contiguous().view({ids.size()}, {size_of(ids.dtype())});
    if (list.size() == 0) return list;
    if (const auto bad = backend.find_bad_id(stream, list, height, padding)) {
      call.fail<IndexError>(describe_id(name, ids, *bad), ", outside the table's ", height,
                            " rows");
    }
    return list;
  });
}

std::string describe_id(std::string_view name, const Tensor& ids, int64_t position) {
  Dims index = ids.shape();
  int64_t offset = 0;
  for (int i = ids.rank() - 1; i >= 0; --i) {
    index[i] = position % ids.shape()[i];
    position /= ids.shape()[i];
    offset += index[i] * ids.strides()[i];
  }
  const Tensor id = ids.view({}, {}, offset);
  const int64_t value =
      id.dtype() == DType::int32 ? id.to_vector<int32_t>()[0] : id.to_vector<int64_t>()[0];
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

Tensor dense_sum(const Call& call, const RowTerms& terms) {
  Tensor out = call.zeros({terms.height, terms.values.shape()[1]});
  if (out.size() > 0 && terms.ids.size() > 0) {
    call.run(
        [&](Backend& backend, const Stream& stream) { backend.scatter_add(stream, terms, out); });
  }
  return out;
}

}  // namespace rowkit
