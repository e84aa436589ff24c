#pragma once

#include "actors/imperative/call.hpp"

namespace troupe::actors {

/// `perform` for a custom operator, whose states are written as well as read.
void perform_custom(const Call& call);

}  // namespace troupe::actors
