#pragma once

#include "troupe/caf.hpp"

namespace troupe::bindings {

/// Throws `unsupported`, with the value's name, unless all of them can be serialised.
void require_sendable(const NamedValues& values);

/// Throws `unsupported` if one of them is a `messages::Unsent`.
void require_arrived(const NamedValues& values);

}  // namespace troupe::bindings
