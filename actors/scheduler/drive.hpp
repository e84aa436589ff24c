#pragma once

namespace troupe::actors {

/// What makes a runtime move.
enum class Drive : bool {
  /// Its own threads, and the real clock.
  threads,
  /// A test, which runs one job at a time and sets the clock.
  stepped,
};

}  // namespace troupe::actors
