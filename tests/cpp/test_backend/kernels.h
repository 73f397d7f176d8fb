// The required primitives, as plain loops. Each checks at once what the interface promises it, and
// returns the work for a stream to run later. The work holds addresses, never owners, as a real
// device's does.
#pragma once

#include <functional>

#include "core/backend.h"

namespace rowkit::test {

using Work = std::function<void()>;

Work map_work(MapOp op, Sweep sweep);
Work reduce_work(Sweep sweep);
Work gather_work(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out);
Work scatter_add_work(const RowTerms& terms, const Tensor& out);

}  // namespace rowkit::test
