#include "text/jinja/value.hpp"

#include <map>

namespace troupe::jinja {

Value::Value(Text characters) : kind_(text) {
  require_within(characters.size(), Budget::most_characters, "characters");
  Budget::spend_on_characters(characters.size() + 16);
  contents_ = std::make_shared<const Text>(std::move(characters));
}

Value::Value(List items, Kind kind, List keys) : kind_(kind) {
  Budget::spend(4);
  auto all = std::make_shared<Collection>(Collection{std::move(items), std::move(keys)});
  for (const Value& item : all->items) all->make_room_for(item);
  for (const Value& key : all->keys) all->make_room_for(key);
  contents_ = std::move(all);
}

Value::Value(Function call)
    : kind_(function), contents_(std::make_shared<const Function>(std::move(call))) {}

Value Value::as_markup() const {
  Value same = *this;
  same.is_markup_ = true;
  return same;
}

void Value::Collection::make_room_for(const Value& item) {
  Budget::spend(2);
  if (item.is(name_space)) lack("construct", "a namespace inside another value");
  if (item.is(list, tuple, mapping)) depth = std::max(depth, item.collection().depth + 1);
  require_within(depth, Budget::most_depth, "levels of nesting");
}

std::string_view Value::description() const {
  constexpr std::array names{
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a tuple",   "a mapping",  "a namespace",
      "a function"};
  return names.at(static_cast<std::size_t>(kind_));
}

void Value::refuse_as(std::string_view wanted) const {
  fault("it has {} where it needs {}", description(), wanted);
}

bool Value::is_true() const {
  if (is_number()) return as_real() != 0;
  return is(name_space, function) || (!is(none) && length() > 0);
}

std::int64_t Value::as_integer() const {
  if (!is(boolean, integer)) refuse_as("an integer");
  return std::get<std::int64_t>(contents_);
}

double Value::as_real() const {
  if (!is_number()) refuse_as("a number");
  return is(real) ? std::get<double>(contents_) : static_cast<double>(as_integer());
}

const Text& Value::as_text() const {
  if (!is(text)) refuse_as("a string");
  return *std::get<std::shared_ptr<const Text>>(contents_);
}

Value::Collection& Value::collection() const {
  if (!is(list, tuple, mapping, name_space)) refuse_as("a list or a mapping");
  return *std::get<std::shared_ptr<Collection>>(contents_);
}

Value Value::operator()(const Arguments& arguments) const {
  if (!is(function)) refuse_as("a function");
  return (*std::get<std::shared_ptr<const Function>>(contents_))(arguments);
}

List Value::elements() const {
  Budget::spend(length());
  if (is(list, tuple, mapping)) return is(mapping) ? keys() : items();
  List characters;
  if (is(text)) {
    for (const char32_t character : as_text()) characters.emplace_back(Text(1, character));
  }
  return characters;
}

std::int64_t Value::length() const {
  if (is(undefined)) return 0;
  if (is(name_space)) refuse_as("a list or a mapping");
  return is(text) ? std::ssize(as_text()) : std::ssize(items());
}

Value Value::operator[](const Value& key) const {
  if (is(undefined)) {
    fault("it looks for {} in an undefined value",
          key.is(text) ? '"' + to_utf8(key.as_text().substr(0, 100)) + '"' : "an item");
  }
  if (is(mapping, name_space)) {
    const std::optional<std::size_t> place = place_of(key);
    return place ? items()[*place] : Value();
  }
  if (!is(text, list, tuple) || !key.is(boolean, integer)) return {};
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length() : 0);
  if (index < 0 || index >= length()) return {};
  return is(text) ? Value(Text(1, as_text()[index])) : items()[index];
}

std::optional<std::size_t> Value::place_of(const Value& key) const {
  const auto found = std::find(keys().begin(), keys().end(), key);
  return found != keys().end() ? std::optional(found - keys().begin()) : std::nullopt;
}

void Value::set(const Value& key, Value item) const {
  Collection& all = collection();
  all.make_room_for(key);
  all.make_room_for(item);
  if (const std::optional<std::size_t> place = place_of(key)) {
    all.items[*place] = std::move(item);
  } else {
    all.keys.push_back(key);
    all.items.push_back(std::move(item));
  }
}

bool operator==(const Value& a, const Value& b) {
  Budget::spend();
  if (a.is_number() && b.is_number()) {
    return a.is(Value::real) || b.is(Value::real) ? a.as_real() == b.as_real()
                                                  : a.as_integer() == b.as_integer();
  }
  if (a.kind_ != b.kind_) return false;
  if (a.contents_ == b.contents_) return true;
  if (a.is(Value::name_space, Value::function) || a.length() != b.length()) return false;
  if (a.is(Value::text)) {
    Budget::spend(a.length() / 16);
    return a.as_text() == b.as_text();
  }
  if (!a.is(Value::mapping)) return a.items() == b.items();
  return std::ranges::all_of(a.keys(), [&](const Value& key) { return a[key] == b[key]; });
}

bool operator<(const Value& a, const Value& b) {
  Budget::spend();
  if (a.is_number()) {
    return a.is(Value::real) || b.is(Value::real) ? a.as_real() < b.as_real()
                                                  : a.as_integer() < b.as_integer();
  }
  if (a.is(Value::text)) {
    Budget::spend_on_characters(a.length());
    return a.as_text() < b.as_text();
  }
  if (!a.is(Value::list, Value::tuple) || a.kind_ != b.kind_)
    fault("it cannot order {} and {}", a.description(), b.description());
  return std::lexicographical_compare(a.items().begin(), a.items().end(), b.items().begin(),
                                      b.items().end());
}

List sorted_by(const List& items, const std::function<Value(const Value&)>& key_of, bool descends) {
  // Unlike a sort, a tree is safe with keys that have no order, such as NaN.
  const auto is_before = [descends](const Value& a, const Value& b) {
    return descends ? b < a : a < b;
  };
  std::multimap<Value, Value, decltype(is_before)> tree(is_before);
  for (const Value& item : items) tree.emplace(key_of(item), item);
  List in_order;
  for (const auto& [key, item] : tree) in_order.push_back(item);
  return in_order;
}

List Arguments::bind_all(std::span<const std::string_view> parameters) const {
  if (positional.size() > parameters.size())
    fault("a call has {} arguments for {} parameters", positional.size(), parameters.size());
  Budget::spend(parameters.size() * (1 + named.size()));
  List values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto found = std::ranges::find(parameters, name);
    if (found == parameters.end()) lack("argument", name);
    values[found - parameters.begin()] = value;
  }
  return values;
}

}  // namespace troupe::jinja
