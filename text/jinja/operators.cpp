#include "text/jinja/operators.hpp"

#include <cmath>
#include <map>

#include "text/jinja/printing.hpp"

namespace troupe::jinja {
namespace {

using Operand = const Value&;

/// Python's integers have no bounds. Ours are computed in a wider type, and must fit afterwards.
template <class Operation>
Value calculate(Operand a, Operand b, const Operation& operation) {
  if (a.is(Value::real) || b.is(Value::real)) return operation(a.as_real(), b.as_real());
  const long double exact =
      operation(static_cast<long double>(a.as_integer()), static_cast<long double>(b.as_integer()));
  if (std::abs(exact) >= 0x1p63L) fault("an integer needs more than 64 bits");
  return static_cast<std::int64_t>(exact);
}

Value divisor(Operand number) {
  if (number.as_real() == 0) fault("it divides by zero");
  return number;
}

Value concatenate(Operand a, Operand b) {
  Text both = to_text(a);
  append(both, to_text(b));
  return both;
}

/// Jinja escapes a plain string for HTML when it is added to markup. Models were trained so.
Value escaped(Operand string) {
  if (string.is_markup()) return string;
  Text text = string.as_text();
  using Pair = std::pair<TextView, TextView>;
  for (const auto& [sign, entity] : {Pair(U"&", U"&amp;"), Pair(U"<", U"&lt;"), Pair(U">", U"&gt;"),
                                     Pair(U"'", U"&#39;"), Pair(U"\"", U"&#34;")})
    text = replace(text, sign, entity, -1);
  return text;
}

Value add(Operand a, Operand b) {
  if (a.is_number()) return calculate(a, b, std::plus());
  if (!a.is(Value::text, Value::list, Value::tuple) || a.kind() != b.kind())
    fault("it cannot add {} and {}", a.description(), b.description());
  if (a.is_markup() || b.is_markup()) return concatenate(escaped(a), escaped(b)).as_markup();
  if (a.is(Value::text)) return concatenate(a, b);
  List both = a.elements();
  both.insert(both.end(), b.items().begin(), b.items().end());
  return {std::move(both), a.kind()};
}

Value multiply(Operand a, Operand b) {
  if (a.is_number())
    return b.is(Value::text, Value::list) ? multiply(b, a) : calculate(a, b, std::multiplies());
  if (!a.is(Value::text, Value::list)) a.refuse_as("a number");
  Text characters;
  List items;
  for (std::int64_t count = b.as_integer(); count > 0; --count) {
    Budget::spend();
    if (a.is(Value::text)) append(characters, a.as_text());
    if (a.is(Value::list)) std::ranges::move(a.elements(), std::back_inserter(items));
  }
  return a.is(Value::text) ? Value(std::move(characters)) : Value(std::move(items));
}

Value remainder(Operand a, Operand b) {
  if (a.is(Value::text)) lack("construct", "formatting a string with %");
  return calculate(a, divisor(b), [](auto x, auto y) {
    const auto rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
  });
}

bool contains(Operand whole, Operand part) {
  if (whole.is(Value::text)) return find(whole.as_text(), part.as_text()) != Text::npos;
  if (whole.is(Value::mapping)) return whole.place_of(part).has_value();
  const List all = whole.elements();
  return std::ranges::any_of(all, [&](Operand each) { return each == part; });
}

}  // namespace

Operator find_operator(std::string_view spelling) {
  static const std::map<std::string_view, Operator> operators{
      {"+", add},
      {"~", concatenate},
      {"*", multiply},
      {"%", remainder},
      {"-", [](Operand a, Operand b) { return calculate(a, b, std::minus()); }},
      {"/", [](Operand a, Operand b) -> Value { return a.as_real() / divisor(b).as_real(); }},
      {"//",
       [](Operand a, Operand b) {
         return calculate(a, divisor(b), [](auto x, auto y) { return std::floor(x / y); });
       }},
      {"==", [](Operand a, Operand b) -> Value { return a == b; }},
      {"!=", [](Operand a, Operand b) -> Value { return a != b; }},
      {"<", [](Operand a, Operand b) -> Value { return a < b; }},
      {">", [](Operand a, Operand b) -> Value { return b < a; }},
      {"<=", [](Operand a, Operand b) -> Value { return a < b || a == b; }},
      {">=", [](Operand a, Operand b) -> Value { return b < a || a == b; }},
      {"in", [](Operand a, Operand b) -> Value { return contains(b, a); }},
      {"not in", [](Operand a, Operand b) -> Value { return !contains(b, a); }},
  };
  const auto found = operators.find(spelling);
  return found != operators.end() ? found->second : nullptr;
}

Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  if (!sequence.is(Value::text, Value::list, Value::tuple))
    sequence.refuse_as("a list or a string");
  const std::int64_t length = sequence.length();
  const std::int64_t stride = std::clamp(step.integer_or(1), -length - 1, length + 1);
  if (stride == 0) fault("a slice has a step of zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low_end) {
    const std::int64_t index = given.integer_or(is_low_end ? -length - 1 : length);
    return std::clamp(index < 0 ? index + length : index, lowest, lowest + length);
  };
  Text characters;
  List items;
  const std::int64_t end = bound(stop, stride < 0);
  for (std::int64_t at = bound(start, stride > 0); stride > 0 ? at < end : at > end; at += stride) {
    sequence.is(Value::text) ? characters.push_back(sequence.as_text()[at])
                             : items.push_back(sequence.items()[at]);
  }
  return sequence.is(Value::text) ? Value(std::move(characters))
                                  : Value(std::move(items), sequence.kind());
}

}  // namespace troupe::jinja
