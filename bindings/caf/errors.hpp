#pragma once

#include "troupe/caf.hpp"

namespace troupe::bindings {

inline constexpr caf::atom_value error_category = caf::atom("troupe");

/// The exception that is being handled.
caf::error current_caf_error();

}  // namespace troupe::bindings
