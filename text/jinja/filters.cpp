#include <charconv>
#include <cmath>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace troupe::jinja {
namespace {

using Call = const Arguments&;

/// What a path such as "function.name" or "0" leads to. An undefined one leads to the item itself.
Value follow(Value item, const Value& path) {
  if (!path.is(Value::text)) return path.is(Value::undefined, Value::none) ? item : item[path];
  const Text dot = U".";
  for (const TextView part : split(path.as_text(), &dot, -1)) {
    const bool is_index =
        !part.empty() && part.size() < 10 && part.find_first_not_of(U"0123456789") == Text::npos;
    item = item[is_index ? Value(std::int64_t{std::stoi(to_utf8(part))}) : Value(part)];
  }
  return item;
}

/// By which the filters compare items. They ignore case unless they are told not to.
Value sort_key(const Value& item, const Value& path, const Value& heeds_case) {
  const Value key = follow(item, path);
  return key.is(Value::text) && !heeds_case.is_true() ? with_case(key.as_text(), Case::lower) : key;
}

List sorted(const List& items, const Value& path, const Value& heeds_case, bool descends) {
  return sorted_by(
      items, [&](const Value& item) { return sort_key(item, path, heeds_case); }, descends);
}

/// A filter whose subject is false, such as none, takes it for an empty list.
List elements_if_any(Call call) {
  return call.positional[0].is_true() ? call.positional[0].elements() : List();
}

/// Applies the test or the filter that the argument at `place` names, with those after it.
Value apply_named(Builtin (*find)(std::string_view), Call call, std::size_t place, Value subject) {
  Budget::spend(call.positional.size() + call.named.size());
  const Budget::Level level;
  Arguments inner{
      {call.positional.begin() + static_cast<std::ptrdiff_t>(place), call.positional.end()},
      call.named};
  const Value name = std::exchange(inner.positional[0], std::move(subject));
  return find(to_utf8(to_text(name)))(inner);
}

template <bool Keeps, bool ByAttribute>
Value select(Call call) {
  constexpr std::size_t test = ByAttribute ? 2 : 1;
  if (call.positional.size() < test) fault("a filter needs the name of an attribute");
  List kept;
  for (const Value& item : elements_if_any(call)) {
    Value verdict = ByAttribute ? follow(item, call.positional[1]) : item;
    if (call.positional.size() > test) verdict = apply_named(find_test, call, test, verdict);
    if (verdict.is_true() == Keeps) kept.push_back(item);
  }
  return kept;
}

Value map(Call call) {
  List items = elements_if_any(call);
  for (Value& item : items) {
    if (call.positional.size() > 1) {
      item = apply_named(find_filter, call, 1, item);
    } else {
      const auto [all, path, otherwise] = call.bind("value", "attribute", "default");
      item = follow(item, path);
      if (item.is(Value::undefined)) item = otherwise;
    }
  }
  return items;
}

Value join(Call call) {
  const auto [items, between, path] = call.bind("value", "d", "attribute");
  Text joined;
  bool is_first = true;
  for (const Value& item : items.elements()) {
    if (!std::exchange(is_first, false)) append(joined, to_text(between));
    append(joined, to_text(follow(item, path)));
  }
  return joined;
}

Value unique(Call call) {
  const auto [items, heeds_case, path] = call.bind("value", "case_sensitive", "attribute");
  const Value first_with_key(List(), Value::mapping);
  for (const Value& item : items.elements()) {
    const Value key = sort_key(item, path, heeds_case);
    if (!first_with_key.place_of(key)) first_with_key.set(key, item);
  }
  return first_with_key.items();
}

template <bool Largest>
Value extreme(Call call) {
  const auto [items, heeds_case, path] = call.bind("value", "case_sensitive", "attribute");
  const List all = sorted(items.elements(), path, heeds_case, Largest);
  return all.empty() ? Value() : all.front();
}

Value sum(Call call) {
  const auto [items, path, start] = call.bind("value", "attribute", "start");
  Value total = start.is(Value::undefined) ? Value(std::int64_t{0}) : start;
  for (const Value& item : items.elements()) total = find_operator("+")(total, follow(item, path));
  return total;
}

Text indentation(const Value& width) {
  return (width.is(Value::text) ? width : find_operator("*")(Value::of(" "), width)).as_text();
}

Value indent(Call call) {
  const auto [text, width, first, blank] = call.bind("s", "width", "first", "blank");
  const Text margin = width.is(Value::undefined) ? U"    " : indentation(width);
  const Text line_break = U"\n";
  Text result;
  bool is_first = true;
  for (const TextView line : split(text.as_text(), &line_break, -1)) {
    if (!is_first) append(result, line_break);
    if (std::exchange(is_first, false) ? first.is_true() : blank.is_true() || !line.empty())
      append(result, margin);
    append(result, line);
  }
  return result;
}

/// It is transformers' own, which escapes no HTML.
Value tojson(Call call) {
  const auto [value, only_ascii, width, separators, sorts_keys] =
      call.bind("x", "ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{only_ascii.is_true(), sorts_keys.is_true()};
  if (!width.is(Value::undefined, Value::none)) {
    style.indent = indentation(width);
    style.after_item = Text(U",");
  }
  if (separators.is_true()) {
    style.after_item = separators[std::int64_t{0}].as_text();
    style.after_key = separators[std::int64_t{1}].as_text();
  }
  return to_json(value, style);
}

template <class Number>
Value to_number(Call call) {
  const auto [value, otherwise] = call.bind("value", "default");
  if (std::is_integral_v<Number> && value.is(Value::integer)) return value;
  std::optional<double> number;
  if (value.is_number()) {
    number = value.as_real();
  } else if (value.is(Value::text)) {
    const std::string digits = to_utf8(strip(to_text(value), nullptr, true, true));
    double read = 0;
    const char* const end = digits.data() + digits.size();
    if (const auto [last, error] = std::from_chars(digits.data(), end, read);
        last == end && error == std::errc())
      number = read;
  }
  if (number && std::abs(*number) < 0x1p63) return static_cast<Number>(*number);
  return otherwise.is(Value::undefined) ? Value(Number{0}) : otherwise;
}

Value with_default(Call call) {
  const auto [value, otherwise, if_false] = call.bind("value", "default_value", "boolean");
  if (!value.is(Value::undefined) && (!if_false.is_true() || value.is_true())) return value;
  return otherwise.is(Value::undefined) ? Value(Text()) : otherwise;
}

template <Case Wanted>
Value recase(Call call) {
  return with_case(to_text(call.only()), Wanted);
}

}  // namespace

Builtin find_filter(std::string_view name) {
  static const Builtins filters{
      {"abs",
       [](Call call) {
         const Value number = call.only();
         return number.as_real() < 0 ? find_operator("-")(std::int64_t{0}, number) : number;
       }},
      {"capitalize", recase<Case::capitalized>},
      {"count", [](Call call) -> Value { return call.only().length(); }},
      {"d", with_default},
      {"default", with_default},
      {"dictsort",
       [](Call call) -> Value {
         const auto [mapping, heeds_case] = call.bind("value", "case_sensitive");
         return sorted(pairs_of(mapping), std::int64_t{0}, heeds_case, false);
       }},
      {"first", [](Call call) { return Value(call.only().elements())[std::int64_t{0}]; }},
      {"float", to_number<double>},
      {"indent", indent},
      {"int", to_number<std::int64_t>},
      {"items",
       [](Call call) -> Value {
         return call.only().is(Value::undefined) ? List() : pairs_of(call.only());
       }},
      {"join", join},
      {"last", [](Call call) { return Value(call.only().elements())[std::int64_t{-1}]; }},
      {"length", [](Call call) -> Value { return call.only().length(); }},
      {"list", [](Call call) -> Value { return call.only().elements(); }},
      {"lower", recase<Case::lower>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"replace",
       [](Call call) -> Value {
         const auto [text, old, fresh, most] = call.bind("s", "old", "new", "count");
         return replace(to_text(text), to_text(old), to_text(fresh), most.integer_or(-1));
       }},
      {"reverse",
       [](Call call) {
         const Value all = call.only();
         return slice(all.is(Value::text) ? all : all.elements(), {}, {}, std::int64_t{-1});
       }},
      {"safe", [](Call call) { return Value(to_text(call.only())).as_markup(); }},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort",
       [](Call call) -> Value {
         const auto [items, descends, heeds_case, path] =
             call.bind("value", "reverse", "case_sensitive", "attribute");
         return sorted(items.elements(), path, heeds_case, descends.is_true());
       }},
      {"string", [](Call call) -> Value { return to_text(call.only()); }},
      {"sum", sum},
      {"tojson", tojson},
      {"trim",
       [](Call call) -> Value {
         const auto [text, characters] = call.bind("value", "chars");
         return strip(to_text(text), characters.optional_text(), true, true);
       }},
      {"unique", unique},
      {"upper", recase<Case::upper>},
  };
  return find_in(filters, "filter", name);
}

}  // namespace troupe::jinja
