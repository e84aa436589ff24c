#pragma once

// What a template can call. Each throws `unsupported` for a name that it lacks.

#include <map>

#include "text/jinja/value.hpp"

namespace troupe::jinja {

using Builtin = Value (*)(const Arguments&);
using Builtins = std::map<std::string_view, Builtin>;

inline Builtin find_in(const Builtins& table, std::string_view kind, std::string_view name) {
  const auto found = table.find(name);
  if (found == table.end()) lack(kind, name);
  return found->second;
}

Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
/// Of a string or a mapping.
Builtin find_method(std::string_view name);

/// `range`, `namespace` and the rest, with those that transformers adds.
const Builtins& global_functions();

}  // namespace troupe::jinja
