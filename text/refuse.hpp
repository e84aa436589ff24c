#pragma once

#include <fmt/format.h>

#include "troupe/error.hpp"

namespace troupe::text {

template <class... Arguments>
[[noreturn]] void refuse(ErrorCode code, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) {
  throw Error(code, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace troupe::text
