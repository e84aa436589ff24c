#include "graph/ir/attribute_text.hpp"

#include <algorithm>

#include "graph/custom/node.hpp"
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

class Parser {
 public:
  Parser(const Attribute& attribute, std::string_view text)
      : attribute_(attribute), text_(without(text, " \t\r\n")) {}

  AttributeValue parse() const {
    switch (attribute_.kind) {
      using enum Attribute::Kind;
      case integer: return number<std::int64_t>(text_);
      case optional_integer:
        return text_ == "None" ? AttributeValue() : number<std::int64_t>(text_);
      case integers: return numbers<std::int64_t>();
      case flag: return truth();
      case real: return number<float>(text_);
      case reals: return numbers<float>();
      case texts: return Tensor::of<std::string>({std::ssize(items())}, items());
      case dtype: return dtype_number();
      case text:
      case choice: return std::string(text_);
      case tensor: break;
    }
    return text_ == "None" ? Tensor() : Tensor::scalar(number<float>(text_));
  }

 private:
  [[noreturn]] void refuse(std::string_view fault = "") const {
    fail(ErrorCode::invalid_argument, "attribute {} is {}{}; expected {}", attribute_.name,
         in_quotes(text_), fault, kind_text(attribute_));
  }

  template <class T>
  T number(std::string_view digits) const {
    if (digits.starts_with("+-")) refuse();
    T value{};
    const std::errc error = parse_number(digits, value);
    if (error == std::errc::result_out_of_range) refuse(", which is out of range");
    if (error != std::errc()) refuse();
    return value;
  }

  std::vector<std::string_view> items() const {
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

  template <class T>
  std::vector<T> numbers() const {
    std::vector<T> all;
    for (const std::string_view item : items()) all.push_back(number<T>(item));
    return all;
  }

  std::int64_t truth() const {
    if (text_ == "1" || text_ == "true" || text_ == "True") return 1;
    if (text_ == "0" || text_ == "false" || text_ == "False") return 0;
    refuse();
  }

  std::int64_t dtype_number() const {
    if (text_ == to_string(DType::undefined)) return 0;
    if (const auto dtype = dtype_named(text_, dtypes::all))
      return static_cast<std::int64_t>(*dtype);
    return number<std::int64_t>(text_);
  }

  const Attribute& attribute_;
  std::string_view text_;
};

}  // namespace

std::string to_text(const AttributeValue& value) { return std::visit(Printer(), value); }

std::string to_text(const Op& op, const Attribute& attribute) {
  const AttributeValue value = op.get(attribute);
  if (attribute.kind != Attribute::Kind::dtype) return to_text(value);
  return std::string(to_string(static_cast<DType>(std::get<std::int64_t>(value))));
}

AttributeValue from_text(const Attribute& attribute, std::string_view text) {
  if (attribute.kind == Attribute::Kind::text) return std::string(text);
  return Parser(attribute, text).parse();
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

bool is_annotation(std::string_view name) {
  return name.size() > 4 && name.starts_with("__") && name.ends_with("__");
}

Parameters attributes_of(const Op& op) {
  Parameters all = op.annotations();
  if (op.is<ops::CustomNode>()) {
    const Parameters& given = op.as<ops::CustomNode>().definition->parameters;
    all.insert(given.begin(), given.end());
  }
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
