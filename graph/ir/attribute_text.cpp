#include "graph/ir/attribute_text.hpp"

#include <strings.h>

#include <algorithm>

#include "support/fail.hpp"
#include "support/parse_number.hpp"

namespace troupe::ir {
namespace {

template <class List>
std::string list_text(const List& items) {
  std::string text;
  for (const char* separator = ""; const auto& item : items) {
    text += fmt::format("{}{}", std::exchange(separator, ","), item);
  }
  return fmt::format("({}{})", text, std::size(items) == 1 ? "," : "");
}

struct Printer {
  std::string operator()(std::monostate /*unset*/) const { return "None"; }
  std::string operator()(const auto& scalar) const { return fmt::to_string(scalar); }
  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    return list_text(list);
  }
  std::string operator()(const Tensor& tensor) const {
    if (!tensor) return "None";
    const Tensor texts = tensor.cast(DType::string).contiguous();
    return tensor.rank() == 0 ? texts.item<std::string>() : list_text(texts.values<std::string>());
  }
};

std::string_view without(std::string_view text, std::string_view at_the_ends) {
  text.remove_prefix(std::min(text.find_first_not_of(at_the_ends), text.size()));
  return text.substr(0, text.find_last_not_of(at_the_ends) + 1);
}

/// A dtype may also be given by the number that ONNX has for it.
std::int64_t dtype_number(const AttributeText& given) {
  if (given.text() == to_string(DType::undefined)) return 0;
  const std::optional<DType> named = dtype_named(given.text(), dtypes::all);
  return named ? static_cast<std::int64_t>(*named) : given.number<std::int64_t>();
}

}  // namespace

AttributeText::AttributeText(std::string_view name, std::string_view text, std::string expected)
    : name_(name), text_(without(text, " \t\r\n")), expected_(std::move(expected)) {}

void AttributeText::refuse(std::string_view fault) const {
  fail(ErrorCode::invalid_argument, "attribute {} is {}{}; expected {}", name_, in_quotes(text_),
       fault, expected_);
}

bool AttributeText::flag() const {
  const auto is = [&](std::string_view word) {
    return text_.size() == word.size() &&
           strncasecmp(&text_.front(), &word.front(), word.size()) == 0;
  };
  if (!is("true") && !is("1") && !is("false") && !is("0")) refuse();
  return is("true") || is("1");
}

template <class T>
std::vector<std::optional<T>> AttributeText::optionals() const {
  if (std::ranges::count(strings(), "") > 0) refuse(", which lacks an item");
  std::vector<std::optional<T>> list;
  for (std::string_view word : words_of(is_none() ? "" : text_, "()[], '\"")) {
    std::optional<T>& item = list.emplace_back();
    if (word == "None") continue;
    if (std::is_integral_v<T> && word.ends_with('L')) word.remove_suffix(1);
    const std::errc error = parse_number(word, item.emplace());
    if (error == std::errc::result_out_of_range) refuse(", which is out of range");
    if (error != std::errc()) refuse();
  }
  return list;
}

template std::vector<std::optional<std::int32_t>> AttributeText::optionals() const;
template std::vector<std::optional<std::int64_t>> AttributeText::optionals() const;
template std::vector<std::optional<float>> AttributeText::optionals() const;
template std::vector<std::optional<double>> AttributeText::optionals() const;

std::vector<std::string_view> AttributeText::strings() const {
  std::string_view rest = text_;
  if ((rest.starts_with('(') && rest.ends_with(')')) ||
      (rest.starts_with('[') && rest.ends_with(']'))) {
    rest = without(rest.substr(1, rest.size() - 2), " ");
  }
  std::vector<std::string_view> all;
  while (!rest.empty()) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    all.push_back(without(rest.substr(0, comma), " '\""));
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  return all;
}

std::vector<std::string_view> words_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  while (!(text = without(text, separators)).empty()) {
    text.remove_prefix(words.emplace_back(text.substr(0, text.find_first_of(separators))).size());
  }
  return words;
}

std::string to_text(const AttributeValue& value) { return std::visit(Printer(), value); }

std::string to_text(const Op& op, const Attribute& attribute) {
  const AttributeValue value = op.get(attribute);
  if (attribute.kind != Attribute::Kind::dtype) return to_text(value);
  return std::string(to_string(static_cast<DType>(std::get<std::int64_t>(value))));
}

AttributeValue from_text(const Attribute& attribute, std::string_view text) {
  const AttributeText given(attribute.name, text, kind_text(attribute));
  switch (attribute.kind) {
    using Kind = Attribute::Kind;
    case Kind::integer: return given.number<std::int64_t>();
    case Kind::optional_integer:
      return given.is_none() ? AttributeValue() : given.number<std::int64_t>();
    case Kind::integers: return given.numbers<std::int64_t>();
    case Kind::flag: return std::int64_t{given.flag()};
    case Kind::real: return given.number<float>();
    case Kind::reals: return given.numbers<float>();
    case Kind::text: return std::string(text);
    case Kind::texts:
      return Tensor::of<std::string>({std::ssize(given.strings())}, given.strings());
    case Kind::dtype: return dtype_number(given);
    case Kind::choice: return std::string(given.text());
    case Kind::tensor: break;
  }
  return given.is_none() ? Tensor() : Tensor::scalar(given.number<float>());
}

std::string kind_text(const Attribute& attribute) {
  switch (attribute.kind) {
    using enum Attribute::Kind;
    case integer: return "an integer";
    case optional_integer: return "an integer or None";
    case integers: return "a list of integers";
    case flag: return "a boolean";
    case real: return "a float";
    case reals: return "a list of floats";
    case text: return "a string";
    case texts: return "a list of strings";
    case dtype: return "a dtype";
    case tensor: return "a tensor or a float";
    case choice: break;
  }
  return "one of " + comma_separated(attribute.choices, std::identity());
}

Parameters attributes_of(const Op& op) {
  Parameters all = op.annotations();
  if (const Parameters* const given = op.def().parameters) all.insert(given->begin(), given->end());
  for (const Attribute& attribute : op.def().attributes) {
    all.emplace(attribute.name, to_text(op, attribute));
  }
  return all;
}

std::string summary_of(const Parameters& attributes) {
  return comma_separated(attributes, [](const auto& attribute) {
    constexpr std::size_t longest = 200;
    const std::string text = attribute.first + '=' + attribute.second;
    const std::string escaped = in_quotes(text.substr(0, longest));
    return escaped.substr(1, escaped.size() - 2) + (text.size() > longest ? "..." : "");
  });
}

}  // namespace troupe::ir
