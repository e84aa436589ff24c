#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace troupe::actors {

class Sweep;

/// What a sweep knows of one request. The sweep's lock guards it once the request runs.
struct Ticket {
  /// Null if the request shares nothing.
  Sweep* sweep = nullptr;
  std::chrono::steady_clock::time_point started{};
  /// When and where it was last served. The lap is 0 until then.
  std::uint64_t lap = 0;
  std::size_t position = 0;
  /// At how many products it waits.
  int waiting = 0;
  /// The batch after which the sweep expects it at another product, or 0.
  std::uint64_t awaited_after = 0;
};

}  // namespace troupe::actors
