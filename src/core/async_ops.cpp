#include "core/async_ops.h"

#include <atomic>

namespace rowkit {
namespace {

// Process-wide, since a framework runs its backward pass on threads of its own.
std::atomic<bool> errors_are_deferred = false;
thread_local int trust = 0;

}  // namespace

TrustedIds::TrustedIds() { ++trust; }
TrustedIds::~TrustedIds() { --trust; }

Reporting reporting_on(AsyncOps& async, const Stream& stream) {
  if (trust > 0) return Reporting::never;
  return errors_are_deferred || async.is_capturing(stream) ? Reporting::later : Reporting::now;
}

void set_deferred_errors(bool deferred) { errors_are_deferred = deferred; }
bool deferred_errors() { return errors_are_deferred; }

void synchronize() {
  for (Backend* backend : loaded_backends()) {
    AsyncOps* async = backend->async_ops();
    for (int i = 0; i < backend->device_count(); ++i) {
      const Stream stream = current_stream({backend->kind(), i});
      if (async == nullptr) {
        backend->synchronize(stream);
      } else {
        async->finish(stream.device);
        async->raise_deferred(stream);
      }
    }
  }
}

}  // namespace rowkit
