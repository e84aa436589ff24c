#pragma once

// For the methods of the public handles.

#include <memory>

#include "support/fail.hpp"
#include "support/fork.hpp"

namespace troupe::actors {

/// For a call that needs nothing of the runtime.
template <class T>
const std::shared_ptr<T>& unmoved(const std::shared_ptr<T>& state) {
  require(state != nullptr, "the handle has been moved from");
  return state;  // NOLINT(bugprone-return-const-ref-from-parameter): always a handle's member.
}

/// For any other.
template <class T>
const std::shared_ptr<T>& checked(const std::shared_ptr<T>& state) {
  unmoved(state)->require_own_process();
  return state;  // NOLINT(bugprone-return-const-ref-from-parameter): always a handle's member.
}

/// Runs `body`, and lets only an `Error` out of it.
template <class Body>
auto guarded(const Body& body) {
  try {
    return body();
  } catch (...) {
    throw current_error();
  }
}

}  // namespace troupe::actors
