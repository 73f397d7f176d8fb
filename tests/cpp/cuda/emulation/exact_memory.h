#pragma once

#include "rowkit/device.h"

namespace emulation {

/// Memory of exactly the size asked for, freed in stream order, and kept for the life of a graph
/// that uses it. The buffer cache rounds sizes up and reuses buffers, which would hide overruns and
/// late uses from AddressSanitizer. The thread that loads the emulation uses this on cuda:0.
const rowkit::DeviceAllocator& exact_memory();

}  // namespace emulation
