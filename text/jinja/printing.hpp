#pragma once

// Values as text.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

/// As Python's `str` gives it.
Text to_text(const Value& value);

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
  bool only_ascii = false;
  bool sorts_keys = false;
  /// Without it, all is on one line.
  std::optional<Text> indent{};
  Text after_item = U", ";
  Text after_key = U": ";
};

Text to_json(const Value& value, const JsonStyle& style);

/// Each key of a mapping with its value, as a tuple.
List pairs_of(const Value& mapping);

}  // namespace troupe::jinja
