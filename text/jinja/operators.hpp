#pragma once

#include "text/jinja/value.hpp"

namespace troupe::jinja {

using Operator = Value (*)(const Value&, const Value&);

/// The arithmetic or the comparison that is spelt so, as in "//" or "not in". Null if there is
/// none.
Operator find_operator(std::string_view spelling);

/// `sequence[start:stop:step]`. A bound that is left out is undefined.
Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace troupe::jinja
