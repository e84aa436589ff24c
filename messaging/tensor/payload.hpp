#pragma once

#include <memory>

#include "troupe/error.hpp"
#include "troupe/value.hpp"

namespace troupe {

/// What one edge carries in one activation. Endings travel as values do, so that every node fires
/// exactly once whatever happens, and a frame knows when it is quiet.
struct Payload {
  Value value{};
  /// Set in place of a value by the node that failed, and by every node downstream of it.
  std::shared_ptr<const Error> failure{};
  /// Set in place of a value by a node that did not run, because its request was stopped.
  bool skipped = false;

  bool has_value() const { return !failure && !skipped; }

  /// Takes on the ending of an input. The first failure outranks everything else.
  void absorb(const Payload& input) {
    if (!failure && input.failure) failure = input.failure;
    skipped |= input.skipped;
  }

  void clear() {
    value = {};
    if (failure) failure = nullptr;
    skipped = false;
  }
};

}  // namespace troupe
