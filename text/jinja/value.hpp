#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <variant>

#include "text/jinja/budget.hpp"
#include "text/jinja/marked_text.hpp"

namespace troupe::jinja {

class Value;
struct Arguments;
using List = std::vector<Value>;
using Function = std::function<Value(const Arguments&)>;

/// What an expression gives. Only a namespace can change, and no value can hold one, so values form
/// no cycles.
class Value {
 public:
  enum Kind : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    text,
    list,
    tuple,
    mapping,
    name_space,
    function,
  };

  Value() = default;
  Value(std::nullptr_t) : kind_(none) {}
  Value(std::same_as<bool> auto truth) : kind_(boolean), contents_(std::int64_t{truth}) {}
  Value(std::int64_t number) : kind_(integer), contents_(number) {}
  Value(double number) : kind_(real), contents_(number) {}
  Value(Text characters);
  Value(TextView characters) : Value(Text(characters)) {}
  /// The last two kinds need a key for each item, and no key twice.
  Value(List items, Kind kind = list, List keys = {});
  explicit Value(Function call);
  /// Text of the template's own.
  static Value of(std::string_view bytes) { return from_utf8(bytes); }

  /// The same string, as the filter "safe" leaves it.
  Value as_markup() const;

  bool is_markup() const { return is_markup_; }
  Kind kind() const { return kind_; }
  template <class... Kinds>
  bool is(Kinds... kinds) const {
    return ((kind_ == kinds) || ...);
  }
  bool is_number() const { return is(boolean, integer, real); }
  /// Such as "a list".
  std::string_view description() const;
  bool is_true() const;

  // These throw for a value of another kind.

  std::int64_t as_integer() const;
  double as_real() const;
  const Text& as_text() const;
  /// Of a list or a tuple. Of a mapping or a namespace, the values of its keys.
  const List& items() const { return collection().items; }
  const List& keys() const { return collection().keys; }
  Value operator()(const Arguments& arguments) const;

  /// Null for an undefined value or for none.
  const Text* optional_text() const { return is(undefined, none) ? nullptr : &as_text(); }
  std::int64_t integer_or(std::int64_t otherwise) const {
    return is(undefined, none) ? otherwise : as_integer();
  }

  /// What `for` goes through: items, keys or characters.
  List elements() const;
  std::int64_t length() const;
  /// `value[key]`, which is undefined if there is no such item.
  Value operator[](const Value& key) const;
  /// Where a mapping or a namespace has that key.
  std::optional<std::size_t> place_of(const Value& key) const;
  /// For a namespace, or for a mapping that nobody else holds yet.
  void set(const Value& key, Value item) const;

  [[noreturn]] void refuse_as(std::string_view wanted) const;

  friend bool operator==(const Value& a, const Value& b);
  /// Throws for kinds that have no order.
  friend bool operator<(const Value& a, const Value& b);

 private:
  struct Collection {
    List items;
    List keys;
    std::size_t depth = 1;

    void make_room_for(const Value& item);
  };

  Collection& collection() const;

  Kind kind_ = undefined;
  bool is_markup_ = false;
  std::variant<std::int64_t, double, std::shared_ptr<const Text>, std::shared_ptr<Collection>,
               std::shared_ptr<const Function>>
      contents_;
};

/// Items with equal keys keep their order.
List sorted_by(const List& items, const std::function<Value(const Value&)>& key_of,
               bool descends = false);

/// Of a call. A filter, a test or a method gets its subject first.
struct Arguments {
  /// A value for each of these parameters, which is undefined if none was given.
  List bind_all(std::span<const std::string_view> parameters) const;

  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(Names... parameters) const {
    std::array<Value, sizeof...(Names)> values;
    const std::array<std::string_view, sizeof...(Names)> names{parameters...};
    std::ranges::move(bind_all(names), values.begin());
    return values;
  }
  Value only() const { return bind("value")[0]; }

  List positional;
  std::vector<std::pair<std::string, Value>> named{};
};

}  // namespace troupe::jinja
