#pragma once

#include "text/jinja/expressions.hpp"

namespace troupe::jinja {

/// How a statement ends. The last two leave the blocks around it, up to a loop.
enum class Flow : std::uint8_t { onward, next_iteration, out_of_loop };

/// Appends what it writes to the text.
using Statement = std::function<Flow(Scope&, Text&)>;

/// A whole template. Like all else here, parsing and running it each need a `Budget`.
Statement parse_template(std::string_view source);

}  // namespace troupe::jinja
