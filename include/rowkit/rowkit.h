// The whole public API.
#pragma once

#include "rowkit/broadcast.h"
#include "rowkit/device.h"
#include "rowkit/error.h"
#include "rowkit/features.h"
#include "rowkit/lookup.h"
#include "rowkit/optim.h"
#include "rowkit/pooled.h"
#include "rowkit/ragged.h"
#include "rowkit/registry.h"
#include "rowkit/remote.h"
#include "rowkit/row_source.h"
#include "rowkit/runtime.h"
#include "rowkit/sparse_rows.h"
#include "rowkit/table_grad.h"
#include "rowkit/tensor.h"
