#pragma once

#include <string_view>

#include "core/message.h"

namespace rowkit {

/// Returns `work()`, and puts `op` on an error of one of these types that does not yet start so.
template <class Exception, class... Others, class Work>
decltype(auto) naming_errors(std::string_view op, const Work& work) {
  try {
    if constexpr (sizeof...(Others) == 0) {
      return work();
    } else {
      return naming_errors<Others...>(op, work);
    }
  } catch (const Exception& error) {
    if (std::string_view(error.what()).starts_with(message(op, ':'))) throw;
    fail<Exception>(op, ": ", error.what());
  }
}

}  // namespace rowkit
