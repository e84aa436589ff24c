#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "troupe/error.hpp"

namespace troupe::cli {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

/// Writes results to standard output, and flushes them.
inline void print_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to standard output");
}

template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  print_now(fmt::format(format, std::forward<Args>(args)...) + '\n');
}

/// A name from a model, with control characters escaped so that it cannot break a line.
inline std::string printable(std::string_view name) {
  const std::string escaped = fmt::format("{:?}", name);
  return escaped.substr(1, escaped.size() - 2);
}

}  // namespace troupe::cli
