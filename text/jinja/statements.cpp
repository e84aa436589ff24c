#include "text/jinja/statements.hpp"

#include "text/jinja/printing.hpp"

namespace troupe::jinja {
namespace {

using Names = std::vector<std::string>;

/// Parses up to a tag that starts with one of `ends`, and leaves that word to be taken. With none,
/// it parses up to the end of the template.
Statement parse_block(Tokens& tokens, const Names& ends);

/// The end of an opening tag, what follows, and the closing tag.
Statement parse_body(Tokens& tokens, const std::string& end) {
  Statement body = parse_block(tokens, {end});
  tokens.take();
  return body;
}

std::shared_ptr<Scope> scope_in(const Scope& outer) {
  Budget::spend(4);
  return std::make_shared<Scope>(&outer);
}

Value text_of(const Statement& block, Scope& scope) {
  Text text;
  if (block(scope, text) != Flow::onward) fault("it has break or continue outside a loop");
  return text;
}

/// One variable, or several for the items of a sequence.
class Targets {
 public:
  explicit Targets(Tokens& tokens) {
    const bool has_brackets = tokens.takes("(");
    do names_.push_back(tokens.take_name());
    while (tokens.takes(","));
    if (has_brackets) tokens.expect(")");
  }

  void assign(Scope& scope, const Value& value) const {
    const List items = names_.size() == 1 ? List{value} : value.elements();
    if (items.size() != names_.size())
      fault("it unpacks {} items into {} variables", items.size(), names_.size());
    for (std::size_t index = 0; index < items.size(); ++index)
      scope.variables[names_[index]] = items[index];
  }

 private:
  Names names_;
};

Statement parse_if(Tokens& tokens) {
  std::vector<std::pair<Expression, Statement>> branches;
  do {
    Expression condition = parse_expressions(tokens);
    branches.emplace_back(std::move(condition), parse_block(tokens, {"elif", "else", "endif"}));
  } while (tokens.takes("elif"));
  if (tokens.take().spelling == "else") branches.emplace_back(nullptr, parse_body(tokens, "endif"));
  return [branches = std::move(branches)](Scope& scope, Text& out) {
    for (const auto& [condition, body] : branches) {
      if (!condition || condition(scope).is_true()) return body(scope, out);
    }
    return Flow::onward;
  };
}

class Loop {
 public:
  explicit Loop(Tokens& tokens) : targets_(tokens) {
    tokens.expect("in");
    items_ = parse_unconditional(tokens);
    if (tokens.takes("if")) filter_ = parse_expression(tokens);
    if (tokens.sees("recursive")) lack("construct", "a recursive loop");
    body_ = parse_block(tokens, {"else", "endfor"});
    if (tokens.take().spelling == "else") if_empty_ = parse_body(tokens, "endfor");
    for (const char* const key : {"index", "index0", "revindex", "revindex0", "first", "last",
                                  "length", "previtem", "nextitem"}) {
      keys_.push_back(Value::of(key));
    }
  }

  Flow operator()(Scope& scope, Text& out) const {
    const auto scope_for = [&](const Value& item) {
      std::shared_ptr<Scope> inner = scope_in(scope);
      targets_.assign(*inner, item);
      return inner;
    };
    List items = items_(scope).elements();
    if (filter_)
      std::erase_if(items, [&](const Value& item) { return !filter_(*scope_for(item)).is_true(); });
    const std::int64_t count = std::ssize(items);
    for (std::int64_t index = 0; index < count; ++index) {
      const std::shared_ptr<Scope> inner = scope_for(items[index]);
      const bool is_last = index + 1 == count;
      inner->variables["loop"] = {
          {index + 1, index, count - index, count - index - 1, index == 0, is_last, count,
           index == 0 ? Value() : items[index - 1], is_last ? Value() : items[index + 1]},
          Value::mapping,
          keys_};
      if (body_(*inner, out) == Flow::out_of_loop) break;
    }
    return items.empty() && if_empty_ ? if_empty_(*scope_in(scope), out) : Flow::onward;
  }

 private:
  Targets targets_;
  Expression items_;
  /// These two may be null.
  Expression filter_;
  Statement if_empty_;
  Statement body_;
  /// Those of the variable `loop`.
  List keys_;
};

/// What a block writes, put through the filters that the rest of its opening tag names.
Expression parse_capture(Tokens& tokens, bool has_filter, const std::string& end) {
  std::vector<Suffix> filters;
  while (std::exchange(has_filter, false) || tokens.takes("|"))
    filters.push_back(parse_filter(tokens));
  return [filters = std::move(filters), body = parse_body(tokens, end)](const Scope& scope) {
    Value value = text_of(body, *scope_in(scope));
    for (const Suffix& filter : filters) value = filter(value, scope);
    return value;
  };
}

Statement parse_set(Tokens& tokens) {
  const auto parse_value = [&] {
    return tokens.takes("=") ? parse_expressions(tokens) : parse_capture(tokens, false, "endset");
  };
  if (tokens.peek(1).spelling != ".") {
    Targets targets(tokens);
    return [targets = std::move(targets), value = parse_value()](Scope& scope, Text& /*out*/) {
      targets.assign(scope, value(scope));
      return Flow::onward;
    };
  }
  std::string name = tokens.take_name();
  tokens.take();
  Value key = Value::of(tokens.take_name());
  return [name = std::move(name), key = std::move(key), value = parse_value()](Scope& scope,
                                                                               Text& /*out*/) {
    const Value space = scope.find(name);
    if (!space.is(Value::name_space)) space.refuse_as("a namespace");
    space.set(key, value(scope));
    return Flow::onward;
  };
}

struct Macro {
  explicit Macro(Tokens& tokens) : name(tokens.take_name()) {
    tokens.expect("(");
    while (!tokens.takes(")")) {
      parameters.push_back(tokens.take_name());
      defaults.push_back(tokens.takes("=") ? parse_expression(tokens) : nullptr);
      if (!tokens.sees(")")) tokens.expect(",");
    }
    body = parse_body(tokens, "endmacro");
  }

  Value call(const Arguments& arguments, const Scope& home) const {
    const List values =
        arguments.bind_all(std::vector<std::string_view>(parameters.begin(), parameters.end()));
    const std::shared_ptr<Scope> scope = scope_in(home);
    for (std::size_t index = 0; index < values.size(); ++index) {
      const bool is_given =
          index < arguments.positional.size() ||
          std::ranges::any_of(
              arguments.named, [&](const auto& each) { return each.first == parameters[index]; });
      Value value = is_given || !defaults[index] ? values[index] : defaults[index](*scope);
      scope->variables[parameters[index]] = std::move(value);
    }
    return text_of(body, *scope);
  }

  std::string name;
  Names parameters;
  /// Null for a parameter that has none.
  std::vector<Expression> defaults;
  Statement body;
};

Statement parse_macro(Tokens& tokens) {
  return [macro = std::make_shared<const Macro>(tokens)](Scope& scope, Text& /*out*/) {
    // The scope holds the macro, which therefore must not hold the scope.
    scope.variables[macro->name] =
        Value([macro, home = scope.weak_from_this()](const Arguments& arguments) {
          const std::shared_ptr<Scope> alive = home.lock();
          if (!alive) lack("construct", "a macro that outlives its scope");
          return macro->call(arguments, *alive);
        });
    return Flow::onward;
  };
}

Statement write(Expression value) {
  return [value = std::move(value)](Scope& scope, Text& out) {
    append(out, to_text(value(scope)));
    return Flow::onward;
  };
}

/// From the word that starts a tag, up to the end of its last tag.
Statement parse_tag(Tokens& tokens) {
  const std::string word = tokens.take_name();
  if (word == "if") return parse_if(tokens);
  if (word == "for") return Loop(tokens);
  if (word == "set") return parse_set(tokens);
  if (word == "macro") return parse_macro(tokens);
  if (word == "filter") return write(parse_capture(tokens, true, "endfilter"));
  // With this, transformers finds the assistant's tokens for training.
  if (word == "generation") return write(parse_capture(tokens, false, "endgeneration"));
  if (word == "break" || word == "continue") {
    const Flow flow = word == "break" ? Flow::out_of_loop : Flow::next_iteration;
    return [flow](Scope& /*scope*/, Text& /*out*/) { return flow; };
  }
  if (word.starts_with("end") || word == "else" || word == "elif")
    fault("\"{}\" is out of place", word);
  lack("tag", word);
}

Statement parse_block(Tokens& tokens, const Names& ends) {
  const Budget::Level level;
  if (!ends.empty()) {
    tokens.takes(":");
    tokens.expect("%}");
  }
  std::vector<std::pair<int, Statement>> statements;
  while (true) {
    const Token& token = tokens.take();
    if (token.kind == Token::Kind::end) {
      if (!ends.empty()) fault("it ends without \"{}\"", ends.back());
      break;
    }
    if (token.kind == Token::Kind::data) {
      statements.emplace_back(token.line,
                              write([text = token.value](const Scope& /*scope*/) { return text; }));
    } else if (token.spelling == "{{") {
      statements.emplace_back(token.line, write(parse_expressions(tokens)));
      tokens.expect("}}");
    } else if (std::ranges::count(ends, tokens.peek().spelling) > 0) {
      break;
    } else {
      statements.emplace_back(token.line, parse_tag(tokens));
      tokens.expect("%}");
    }
  }
  return [statements = std::move(statements)](Scope& scope, Text& out) {
    const Budget::Level deeper;
    for (const auto& [line, statement] : statements) {
      Budget::reach(line);
      Budget::spend();
      if (const Flow flow = statement(scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  };
}

}  // namespace

Statement parse_template(std::string_view source) {
  Tokens tokens(source);
  return parse_block(tokens, {});
}

}  // namespace troupe::jinja
