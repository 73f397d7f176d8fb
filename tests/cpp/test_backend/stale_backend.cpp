// A module that answers as one built for another version of the interface does.
#include "core/backend.h"

rowkit::Backend* rowkit_backend(uint32_t /*version*/) { return nullptr; }
