// Tests, methods and global functions.

#include <ctime>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace troupe::jinja {
namespace {

template <Value::Kind... Kinds>
Value is_of_kind(const Arguments& call) {
  return call.only().is(Kinds...);
}

template <char... Spelling>
Value by_operator(const Arguments& call) {
  const auto [a, b] = call.bind("value", "other");
  return find_operator(std::string{Spelling...})(a, b);
}

template <bool Truth>
Value is_boolean(const Arguments& call) {
  return call.only().is(Value::boolean) && call.only().is_true() == Truth;
}

bool divides(const Value& divisor, const Value& number) {
  return !find_operator("%")(number, divisor).is_true();
}

template <bool Left, bool Right>
Value strip_method(const Arguments& call) {
  const auto [text, characters] = call.bind("self", "chars");
  return strip(text.as_text(), characters.optional_text(), Left, Right);
}

template <bool AtStart>
Value has_affix(const Arguments& call) {
  const auto [whole, affixes] = call.bind("self", "affix");
  const Text& text = whole.as_text();
  return std::ranges::any_of(
      affixes.is(Value::tuple) ? affixes.elements() : List{affixes}, [&](const Value& affix) {
        Budget::spend_on_characters(affix.length());
        return AtStart ? text.starts_with(affix.as_text()) : text.ends_with(affix.as_text());
      });
}

template <Case Wanted>
Value case_method(const Arguments& call) {
  return with_case(call.only().as_text(), Wanted);
}

/// Only with fields that are empty.
Value format_method(const Arguments& call) {
  const Text field = U"{}";
  Text result;
  std::size_t next = 0;
  for (const TextView part : split(call.positional[0].as_text(), &field, -1)) {
    if (part.find_first_of(U"{}") != Text::npos) lack("construct", "a format with options");
    if (next == call.positional.size()) fault("a format has too few arguments");
    if (next > 0) append(result, to_text(call.positional[next]));
    append(result, part);
    ++next;
  }
  return result;
}

Value range(const Arguments& call) {
  const auto [first, second, third] = call.bind("start", "stop", "step");
  const bool has_start = !second.is(Value::undefined);
  const Value& stop = has_start ? second : first;
  const Value step = third.integer_or(1);
  if (!step.is_true()) fault("a range has a step of zero");
  List numbers;
  for (Value at = has_start ? first.as_integer() : 0; step.as_integer() > 0 ? at < stop : stop < at;
       at = find_operator("+")(at, step)) {
    numbers.push_back(at);
    require_within(numbers.size(), 100'000, "numbers in a range");
  }
  return numbers;
}

template <Value::Kind Kind>
Value make_mapping(const Arguments& call) {
  const Value result(List(), Kind);
  for (const Value& given : call.positional) {
    for (const Value& pair : given.is(Value::mapping) ? pairs_of(given) : given.elements())
      result.set(pair[std::int64_t{0}], pair[std::int64_t{1}]);
  }
  // With "**", a name may have come from a message.
  for (const auto& [name, value] : call.named) result.set(from_utf8(name, true), value);
  return result;
}

Value strftime_now(const Arguments& call) {
  const std::string format = to_utf8(to_text(call.only()));
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  Budget::spend(text.size());
  return Value::of({text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local)});
}

}  // namespace

Builtin find_test(std::string_view name) {
  using enum Value::Kind;
  static const Builtins tests{
      {"boolean", is_of_kind<boolean>},
      {"callable", is_of_kind<function>},
      {"defined", [](const Arguments& call) -> Value { return !call.only().is(undefined); }},
      {"divisibleby",
       [](const Arguments& call) -> Value {
         const auto [number, divisor] = call.bind("value", "num");
         return divides(divisor, number);
       }},
      {"even",
       [](const Arguments& call) -> Value { return divides(std::int64_t{2}, call.only()); }},
      {"false", is_boolean<false>},
      {"float", is_of_kind<real>},
      {"in", by_operator<'i', 'n'>},
      {"integer", is_of_kind<integer>},
      {"iterable", is_of_kind<undefined, text, list, tuple, mapping>},
      {"mapping", is_of_kind<mapping>},
      {"none", is_of_kind<none>},
      {"number", is_of_kind<boolean, integer, real>},
      {"odd",
       [](const Arguments& call) -> Value { return !divides(std::int64_t{2}, call.only()); }},
      {"sameas",
       [](const Arguments& call) -> Value {
         const auto [a, b] = call.bind("value", "other");
         return a.kind() == b.kind() && a == b;
       }},
      {"sequence", is_of_kind<undefined, text, list, tuple, mapping>},
      {"string", is_of_kind<text>},
      {"true", is_boolean<true>},
      {"undefined", is_of_kind<undefined>},
      {"==", by_operator<'=', '='>},
      {"eq", by_operator<'=', '='>},
      {"equalto", by_operator<'=', '='>},
      {"!=", by_operator<'!', '='>},
      {"ne", by_operator<'!', '='>},
      {"lt", by_operator<'<'>},
      {"le", by_operator<'<', '='>},
      {"gt", by_operator<'>'>},
      {"ge", by_operator<'>', '='>},
  };
  return find_in(tests, "test", name);
}

Builtin find_method(std::string_view name) {
  static const Builtins methods{
      {"capitalize", case_method<Case::capitalized>},
      {"endswith", has_affix<false>},
      {"find",
       [](const Arguments& call) -> Value {
         const auto [text, sought] = call.bind("self", "sub");
         return static_cast<std::int64_t>(find(text.as_text(), sought.as_text()));
       }},
      {"format", format_method},
      {"join",
       [](const Arguments& call) {
         const auto [between, items] = call.bind("self", "iterable");
         return find_filter("join")({{items, between}});
       }},
      {"lower", case_method<Case::lower>},
      {"lstrip", strip_method<true, false>},
      {"replace",
       [](const Arguments& call) -> Value {
         const auto [text, old, fresh, most] = call.bind("self", "old", "new", "count");
         return replace(text.as_text(), old.as_text(), fresh.as_text(), most.integer_or(-1));
       }},
      {"rstrip", strip_method<false, true>},
      {"split",
       [](const Arguments& call) -> Value {
         const auto [text, separator, most] = call.bind("self", "sep", "maxsplit");
         const auto parts = split(text.as_text(), separator.optional_text(), most.integer_or(-1));
         return List(parts.begin(), parts.end());
       }},
      {"startswith", has_affix<true>},
      {"strip", strip_method<true, true>},
      {"upper", case_method<Case::upper>},

      {"get",
       [](const Arguments& call) -> Value {
         const auto [mapping, key, otherwise] = call.bind("self", "key", "default");
         if (!mapping.is(Value::mapping)) mapping.refuse_as("a mapping");
         return mapping.place_of(key)        ? mapping[key]
                : call.positional.size() > 2 ? otherwise
                                             : nullptr;
       }},
      {"items", [](const Arguments& call) -> Value { return pairs_of(call.only()); }},
      {"keys", [](const Arguments& call) -> Value { return call.only().keys(); }},
      {"values", [](const Arguments& call) -> Value { return call.only().items(); }},
  };
  return find_in(methods, "method", name);
}

const Builtins& global_functions() {
  static const Builtins functions{
      {"dict", make_mapping<Value::mapping>},
      {"namespace", make_mapping<Value::name_space>},
      {"raise_exception",
       [](const Arguments& call) -> Value {
         text::refuse(ErrorCode::invalid_argument, "{}", to_utf8(to_text(call.only())));
       }},
      {"range", range},
      {"strftime_now", strftime_now},
  };
  return functions;
}

}  // namespace troupe::jinja
