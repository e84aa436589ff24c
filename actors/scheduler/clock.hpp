#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace troupe::actors {

using TimePoint = std::chrono::steady_clock::time_point;
inline constexpr TimePoint never = TimePoint::max();

/// A longer time counts as for ever, since adding it to the clock could overflow.
inline constexpr std::chrono::nanoseconds longest_wait = std::chrono::years(100);

/// When a wait that begins at `start` is over.
inline TimePoint after(TimePoint start, std::optional<std::chrono::nanoseconds> wait) {
  if (!wait || *wait > longest_wait) return never;
  return start + std::max(*wait, std::chrono::nanoseconds::zero());
}

}  // namespace troupe::actors
