#include "serving/http/json.hpp"

#include <algorithm>
#include <boost/json/src.hpp>
#include <charconv>
#include <cmath>

namespace troupe::serving {
namespace {

template <class T>
void append_reals(std::string& text, std::span<const T> numbers) {
  text += '[';
  for (const T& number : numbers) {
    if (&number != numbers.data()) text += ',';
    if (!std::isfinite(number)) {
      text += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
      continue;
    }
    std::array<char, 32> room{};
    const std::string_view digits(room.data(), std::to_chars(room.begin(), room.end(), number).ptr);
    text += digits;
    // A client would read an integer.
    if (number == std::trunc(number) && digits.find('e') == std::string_view::npos) text += ".0";
  }
  text += ']';
}

}  // namespace

json::value parse_json(std::string_view text) {
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  json::parse_options options;
  options.allow_infinity_and_nan = true;
  options.numbers = json::number_precision::precise;
  json::parser parser({}, options);
  boost::system::error_code error;
  const std::size_t place = parser.write(text, error);
  if (error)
    refuse(Status::bad_request, "the JSON is malformed at byte {}: {}", place, error.message());
  return parser.release();
}

void append_numbers(std::string& text, std::span<const float> numbers) {
  append_reals(text, numbers);
}
void append_numbers(std::string& text, std::span<const double> numbers) {
  append_reals(text, numbers);
}

Members::Members(const json::value& object, std::string path)
    : object_(object.if_object()), path_(std::move(path)) {
  if (object_ != nullptr) return;
  throw Refusal(Status::bad_request,
                (path_.empty() ? "the body" : in_quotes(path_)) + " must be a JSON object", path_);
}

std::string Members::path_of(std::string_view name) const {
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

void Members::reject(std::string_view name, std::string_view problem) const {
  const std::string path = path_of(name.substr(0, 200));
  throw Refusal(Status::bad_request, fmt::format("{} {}", in_quotes(path), problem), path);
}

const json::value* Members::find(std::string_view name) {
  const auto* const found = object_->find(name);
  if (found == object_->end() || found->value().is_null()) return nullptr;
  if (known_.empty() || known_.back() != name) known_.emplace_back(found->key());
  return &found->value();
}

const json::value& Members::require(std::string_view name) {
  const json::value* const value = find(name);
  if (value == nullptr) reject(name, "is missing");
  return *value;
}

std::optional<std::string_view> Members::text(std::string_view name) {
  return find(name) != nullptr ? std::optional(required_text(name)) : std::nullopt;
}

std::string_view Members::required_text(std::string_view name) {
  const json::value& value = require(name);
  if (!value.is_string()) reject(name, "must be a string");
  return value.get_string();
}

std::optional<bool> Members::flag(std::string_view name) {
  const json::value* const value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_bool()) reject(name, "must be true or false");
  return value->get_bool();
}

std::optional<double> Members::number(std::string_view name, double least, double most) {
  const json::value* const value = find(name);
  if (value == nullptr) return std::nullopt;
  const auto number = value->try_to_number<double>();
  if (number && *number >= least && *number <= most) return *number;
  reject(name, fmt::format("must be a number from {} to {}", least, most));
}

std::optional<std::int64_t> Members::integer(std::string_view name, std::int64_t least,
                                             std::int64_t most) {
  const json::value* const value = find(name);
  if (value == nullptr) return std::nullopt;
  const auto number = value->try_to_number<std::int64_t>();
  if (number && *number >= least && *number <= most) return *number;
  reject(name, fmt::format("must be an integer from {} to {}", least, most));
}

std::span<const json::value> Members::array(std::string_view name) {
  const json::value* const value = find(name);
  if (value == nullptr) return {};
  if (!value->is_array()) reject(name, "must be an array");
  return {value->get_array().data(), value->get_array().size()};
}

Members Members::object(std::string_view name) {
  static const json::value empty = json::object();
  const json::value* const value = find(name);
  return {value != nullptr ? *value : empty, path_of(name)};
}

Members Members::element(std::string_view name, std::size_t index) {
  return {array(name)[index], fmt::format("{}[{}]", path_of(name), index)};
}

void Members::allow_only(std::string_view name, const json::value& usual) {
  const json::value* const value = find(name);
  if (value == nullptr || *value == usual) return;
  reject(name, "is supported only as " + json::serialize(usual));
}

void Members::finish() const {
  for (const json::key_value_pair& member : *object_) {
    const std::string_view name = member.key();
    if (!member.value().is_null() && std::ranges::count(known_, name) == 0)
      reject(name, "is not supported");
  }
}

}  // namespace troupe::serving
