#include "graph/ops/mxnet/attributes.hpp"

#include <strings.h>

#include <algorithm>
#include <ranges>

#include "support/fail.hpp"
#include "support/parse_number.hpp"
#include "support/spelling.hpp"

namespace troupe::mxnet {
namespace {

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  // Python 2 wrote this after long integers.
  if (std::is_integral_v<Number> && text.ends_with('L')) text.remove_suffix(1);
  Number number{};
  return parse_number(text, number) == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, ' ')) {
    if (!word.empty()) words.emplace_back(word.begin(), word.end());
  }
  return words;
}

Attributes::Attributes(std::string_view declared, Parameters given) {
  std::vector<std::string> names;
  std::string_view missing;
  for (const std::string_view word : words_of(declared)) {
    const std::size_t sign = word.find('=');
    const std::string& name = names.emplace_back(word.substr(0, sign));
    if (auto entry = given.extract(name)) {
      values_.insert(std::move(entry));
    } else if (sign != std::string_view::npos) {
      values_[name] = word.substr(sign + 1);
    } else {
      missing = word;
    }
  }
  if (!given.empty()) {
    const std::string& name = given.begin()->first;
    fail(ErrorCode::unsupported, "its attribute {} is not known{}", in_quotes(name),
         suggestion(name, names));
  }
  require(missing.empty(), "attribute {} is missing", missing);
}

const std::string& Attributes::text(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) fail(ErrorCode::internal, "attribute {} is not declared", key);
  return found->second;
}

void Attributes::refuse(std::string_view key, std::string_view expected) const {
  fail(ErrorCode::invalid_argument, "attribute {} is {}; expected {}", key, in_quotes(text(key)),
       expected);
}

bool Attributes::flag(std::string_view key) const {
  const auto is = [&](const char* spelling) {
    return strcasecmp(text(key).c_str(), spelling) == 0;
  };
  if (!is("true") && !is("1") && !is("false") && !is("0")) refuse(key, "a boolean");
  return is("true") || is("1");
}

std::int64_t Attributes::integer(std::string_view key) const {
  const ir::Integers list = integers(key);
  if (list.size() != 1) refuse(key, "an integer");
  return list.front();
}

std::size_t Attributes::count(std::string_view key) const {
  const std::int64_t number = integer(key);
  if (number < 1 || number > 1 << 16) refuse(key, "a number from 1 to 65536");
  return number;
}

double Attributes::real(std::string_view key) const {
  const std::optional<double> number = number_in<double>(text(key));
  if (!number) refuse(key, "a number");
  return *number;
}

std::vector<std::optional<std::int64_t>> Attributes::optionals(std::string_view key) const {
  std::string spaced = has(key) ? text(key) : "";
  std::ranges::replace_if(
      spaced,
      [](char each) { return std::string_view("()[],").find(each) != std::string_view::npos; },
      ' ');
  std::vector<std::optional<std::int64_t>> items;
  for (const std::string_view word : words_of(spaced)) {
    // Larger ones could overflow in the arithmetic on sizes.
    const std::optional<std::int32_t> number = number_in<std::int32_t>(word);
    if (!number && word != "None") refuse(key, "integers of 32 bits");
    items.emplace_back(number);
  }
  return items;
}

ir::Integers Attributes::integers(std::string_view key) const {
  ir::Integers list;
  for (const std::optional<std::int64_t> item : optionals(key)) {
    if (!item) refuse(key, "integers");
    list.push_back(*item);
  }
  return list;
}

ir::Integers Attributes::per_axis(std::string_view key, std::size_t axes,
                                  std::int64_t usual) const {
  ir::Integers list = integers(key);
  if (!list.empty() && list.size() != axes) refuse(key, fmt::format("{} integers", axes));
  list.resize(axes, usual);
  return list;
}

std::size_t Attributes::choice(std::string_view key,
                               std::initializer_list<std::string_view> choices) const {
  const auto* const found = std::ranges::find(choices, text(key));
  if (found == choices.end()) refuse(key, "one of " + comma_separated(choices, std::identity()));
  return found - choices.begin();
}

DType Attributes::dtype(std::string_view key) const {
  const std::optional<DType> named = dtype_named(text(key), dtypes::accelerated);
  if (!named) refuse(key, "a dtype");
  return *named;
}

}  // namespace troupe::mxnet
