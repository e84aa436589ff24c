#include "text/jinja/expressions.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace troupe::jinja {
namespace {

using Expressions = std::vector<Expression>;
using Suffixes = std::vector<Suffix>;

Expression constant(Value value) {
  return [value = std::move(value)](const Scope& /*scope*/) { return value; };
}

List values_of(const Expressions& expressions, const Scope& scope) {
  List values;
  for (const Expression& each : expressions) values.push_back(each(scope));
  return values;
}

/// A row of operators is a list and not a tree, so that its length costs no stack.
Expression chain(Expression first, Suffixes rest) {
  if (rest.empty()) return first;
  return [first = std::move(first), rest = std::move(rest)](const Scope& scope) {
    Value value = first(scope);
    for (const Suffix& suffix : rest) {
      Budget::spend();
      value = suffix(value, scope);
    }
    return value;
  };
}

/// Pays for the depth of what `parse` reads, now and whenever it runs.
Expression nested(Tokens& tokens, Expression (*parse)(Tokens&)) {
  const Budget::Level level;
  return [inner = parse(tokens)](const Scope& scope) {
    const Budget::Level deeper;
    Budget::spend();
    return inner(scope);
  };
}

/// Calls `parse` for each item up to the `closing` bracket. A comma may follow the last.
void parse_items(Tokens& tokens, std::string_view closing, const std::function<void()>& parse) {
  while (!tokens.takes(closing)) {
    parse();
    if (!tokens.sees(closing)) tokens.expect(",");
  }
}

struct ArgumentList {
  /// It takes them if a bracket comes next.
  explicit ArgumentList(Tokens& tokens) {
    if (!tokens.takes("(")) return;
    parse_items(tokens, ")", [&] {
      if (tokens.takes("**")) return mappings.push_back(parse_expression(tokens));
      if (tokens.sees("*")) lack("construct", "unpacking arguments");
      if (tokens.peek(1).spelling != "=") return positional.push_back(parse_expression(tokens));
      std::string name = tokens.take_name();
      tokens.take();
      named.emplace_back(std::move(name), parse_expression(tokens));
    });
  }

  Arguments evaluate(const Scope& scope, List first) const {
    Arguments arguments{std::move(first)};
    for (const Expression& each : positional) arguments.positional.push_back(each(scope));
    for (const auto& [name, each] : named) arguments.named.emplace_back(name, each(scope));
    for (const Expression& each : mappings) {
      const Value mapping = each(scope);
      for (const Value& key : mapping.keys())
        arguments.named.emplace_back(to_utf8(to_text(key)), mapping[key]);
    }
    return arguments;
  }

  Expressions positional;
  std::vector<std::pair<std::string, Expression>> named;
  /// Those after "**", whose items are named arguments.
  Expressions mappings;
};

/// A name that we lack fails only when it is used. Templates name some for other engines' sake, in
/// branches that are never taken.
Suffix call_builtin(Builtin (*find)(std::string_view), std::string name, ArgumentList arguments) {
  return [find, name = std::move(name), arguments = std::move(arguments)](const Value& subject,
                                                                          const Scope& scope) {
    return find(name)(arguments.evaluate(scope, {subject}));
  };
}

Expression parse_collection(Tokens& tokens, std::string_view closing) {
  const bool has_keys = closing == "}";
  Expressions parts;
  parse_items(tokens, closing, [&] {
    parts.push_back(parse_expression(tokens));
    if (!has_keys) return;
    tokens.expect(":");
    parts.push_back(parse_expression(tokens));
  });
  return [has_keys, parts = std::move(parts)](const Scope& scope) {
    const List values = values_of(parts, scope);
    if (!has_keys) return Value(values);
    const Value mapping(List(), Value::mapping);
    for (std::size_t key = 0; key < values.size(); key += 2)
      mapping.set(values[key], values[key + 1]);
    return mapping;
  };
}

Expression parse_primary(Tokens& tokens) {
  if (tokens.peek().kind == Token::Kind::literal) {
    Value value = tokens.take().value;
    while (value.is(Value::text) && tokens.peek().kind == Token::Kind::literal)
      value = find_operator("+")(value, tokens.take().value);
    return constant(value);
  }
  if (tokens.takes("[")) return parse_collection(tokens, "]");
  if (tokens.takes("{")) return parse_collection(tokens, "}");
  if (tokens.takes("(")) {
    Expression inner =
        tokens.sees(")") ? constant({List(), Value::tuple}) : parse_expressions(tokens);
    tokens.expect(")");
    return inner;
  }
  if (tokens.peek().kind != Token::Kind::name) tokens.refuse_for("an expression");
  std::string name = tokens.take_name();
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant(nullptr);
  return [name = std::move(name), is_called = tokens.sees("(")](const Scope& scope) {
    Value value = scope.find(name);
    if (is_called && value.is(Value::undefined)) lack("function", name);
    return value;
  };
}

Suffix item_of(Expression key) {
  return
      [key = std::move(key)](const Value& whole, const Scope& scope) { return whole[key(scope)]; };
}

/// After the bracket.
Suffix parse_subscript(Tokens& tokens) {
  Expressions bounds;
  do {
    const bool is_left_out = tokens.sees(":") || (tokens.sees("]") && !bounds.empty());
    bounds.push_back(is_left_out ? constant({}) : parse_expression(tokens));
  } while (bounds.size() < 3 && tokens.takes(":"));
  tokens.expect("]");
  if (bounds.size() == 1) return item_of(std::move(bounds[0]));
  bounds.resize(3, constant({}));
  return [bounds = std::move(bounds)](const Value& whole, const Scope& scope) {
    const List values = values_of(bounds, scope);
    return slice(whole, values[0], values[1], values[2]);
  };
}

/// After the dot.
Suffix parse_attribute(Tokens& tokens) {
  if (tokens.peek().value.is(Value::integer)) return item_of(constant(tokens.take().value));
  std::string name = tokens.take_name();
  if (!tokens.sees("(")) return item_of(constant(Value::of(name)));
  return call_builtin(find_method, std::move(name), ArgumentList(tokens));
}

Expression parse_postfix(Tokens& tokens) {
  Expression first = parse_primary(tokens);
  for (Suffixes rest;;) {
    if (tokens.takes(".")) {
      rest.push_back(parse_attribute(tokens));
    } else if (tokens.takes("[")) {
      rest.push_back(parse_subscript(tokens));
    } else if (tokens.sees("(")) {
      rest.emplace_back([list = ArgumentList(tokens)](const Value& callee, const Scope& scope) {
        return callee(list.evaluate(scope, {}));
      });
    } else {
      return chain(std::move(first), std::move(rest));
    }
  }
}

Value negation(const Value& value, const Scope& /*scope*/) { return !value.is_true(); }

/// After the "is". A single argument needs no brackets.
void parse_test(Tokens& tokens, Suffixes& suffixes) {
  const bool is_negated = tokens.takes("not");
  std::string name = tokens.take_name();
  const bool has_brackets = tokens.sees("(");
  ArgumentList arguments(tokens);
  const bool is_word = tokens.peek().kind == Token::Kind::name && !tokens.sees("and") &&
                       !tokens.sees("or") && !tokens.sees("if") && !tokens.sees("else");
  if (!has_brackets && (is_word || tokens.peek().kind == Token::Kind::literal || tokens.sees("[")))
    arguments.positional.push_back(nested(tokens, parse_postfix));
  suffixes.push_back(call_builtin(find_test, std::move(name), std::move(arguments)));
  if (is_negated) suffixes.emplace_back(negation);
}

Expression parse_signed(Tokens& tokens) {
  if (!tokens.sees("-") && !tokens.sees("+")) return parse_postfix(tokens);
  const Value factor = std::int64_t{tokens.take().spelling == "-" ? -1 : 1};
  return [factor, operand = nested(tokens, parse_signed)](const Scope& scope) {
    const Value number = operand(scope);
    if (!number.is_number()) number.refuse_as("a number");
    return find_operator("*")(number, factor);
  };
}

Expression parse_filtered(Tokens& tokens) {
  Expression first = parse_signed(tokens);
  for (Suffixes rest;;) {
    if (tokens.takes("|")) {
      rest.push_back(parse_filter(tokens));
    } else if (tokens.takes("is")) {
      parse_test(tokens, rest);
    } else {
      return chain(std::move(first), std::move(rest));
    }
  }
}

/// `level` counts from the operators that bind least.
Expression parse_arithmetic(Tokens& tokens, std::size_t level) {
  static const std::array<std::vector<std::string_view>, 3> levels{
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}}};
  if (level == levels.size()) return parse_filtered(tokens);
  Expression first = parse_arithmetic(tokens, level + 1);
  Suffixes rest;
  while (std::ranges::count(levels[level], tokens.peek().spelling) > 0) {
    const Operator apply = find_operator(tokens.take().spelling);
    rest.emplace_back(
        [apply, right = parse_arithmetic(tokens, level + 1)](
            const Value& left, const Scope& scope) { return apply(left, right(scope)); });
  }
  return chain(std::move(first), std::move(rest));
}

/// `a < b < c` means `a < b and b < c`.
Expression parse_comparison(Tokens& tokens) {
  Expression first = parse_arithmetic(tokens, 0);
  std::vector<std::pair<Operator, Expression>> rest;
  while (true) {
    const bool is_not_in = tokens.peek(1).spelling == "in" && tokens.takes("not");
    const Operator compare = find_operator(is_not_in ? "not in" : tokens.peek().spelling);
    if (compare == nullptr) break;
    tokens.take();
    rest.emplace_back(compare, parse_arithmetic(tokens, 0));
  }
  if (rest.empty()) return first;
  return [first = std::move(first), rest = std::move(rest)](const Scope& scope) -> Value {
    Value left = first(scope);
    return std::ranges::all_of(rest, [&](const auto& next) {
      const Value right = next.second(scope);
      Budget::spend();
      return next.first(std::exchange(left, right), right).is_true();
    });
  };
}

Expression parse_not(Tokens& tokens) {
  return tokens.takes("not") ? chain(nested(tokens, parse_not), {negation})
                             : parse_comparison(tokens);
}

Expression parse_logic(Tokens& tokens, bool is_or) {
  const auto parse_operand = [&] { return is_or ? parse_logic(tokens, false) : parse_not(tokens); };
  Expression first = parse_operand();
  Suffixes rest;
  while (tokens.takes(is_or ? "or" : "and")) {
    rest.emplace_back([is_or, right = parse_operand()](const Value& left, const Scope& scope) {
      return left.is_true() == is_or ? left : right(scope);
    });
  }
  return chain(std::move(first), std::move(rest));
}

Expression parse_conditional(Tokens& tokens) {
  Expression value = parse_unconditional(tokens);
  if (!tokens.takes("if")) return value;
  Expression condition = parse_unconditional(tokens);
  Expression otherwise = constant({});
  if (tokens.takes("else")) otherwise = parse_expression(tokens);
  return [value = std::move(value), condition = std::move(condition),
          otherwise = std::move(otherwise)](const Scope& scope) {
    return condition(scope).is_true() ? value(scope) : otherwise(scope);
  };
}

}  // namespace

Value Scope::find(const std::string& name) const {
  Budget::spend();
  const auto found = variables.find(name);
  return found != variables.end() ? found->second : outer != nullptr ? outer->find(name) : Value();
}

Expression parse_expression(Tokens& tokens) { return nested(tokens, parse_conditional); }

Expression parse_unconditional(Tokens& tokens) { return parse_logic(tokens, true); }

Expression parse_expressions(Tokens& tokens) {
  Expressions items;
  items.push_back(parse_expression(tokens));
  if (!tokens.sees(",")) return std::move(items[0]);
  while (tokens.takes(",") && !tokens.sees(")")) items.push_back(parse_expression(tokens));
  return [items = std::move(items)](const Scope& scope) {
    return Value(values_of(items, scope), Value::tuple);
  };
}

Suffix parse_filter(Tokens& tokens) {
  std::string name = tokens.take_name();
  return call_builtin(find_filter, std::move(name), ArgumentList(tokens));
}

}  // namespace troupe::jinja
