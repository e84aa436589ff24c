#pragma once

// Parsing turns each expression into a function of the variables.

#include <unordered_map>

#include "text/jinja/lexer.hpp"

namespace troupe::jinja {

/// The variables of the template, of one iteration of a loop, or of one call of a macro.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* around) : outer(around) {}

  Value find(const std::string& name) const;

  const Scope* outer;
  std::unordered_map<std::string, Value> variables;
};

using Expression = std::function<Value(const Scope&)>;
/// What follows a value and makes another of it, such as an index or a filter.
using Suffix = std::function<Value(const Value&, const Scope&)>;

Expression parse_expression(Tokens& tokens);
/// Several with commas between them make a tuple.
Expression parse_expressions(Tokens& tokens);
/// One that a following "if" is no part of.
Expression parse_unconditional(Tokens& tokens);
/// From its name on.
Suffix parse_filter(Tokens& tokens);

}  // namespace troupe::jinja
