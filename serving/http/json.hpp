#pragma once

// Boost.JSON, because it can read the NaN and Infinity that Python's clients send.

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <optional>
#include <span>
#include <vector>

#include "serving/http/message.hpp"

namespace troupe::serving {

namespace json = boost::json;

/// Throws a `Refusal` that says where `text` is malformed.
json::value parse_json(std::string_view text);

/// Appends an array of the shortest numbers that read back as these.
void append_numbers(std::string& text, std::span<const float> numbers);
void append_numbers(std::string& text, std::span<const double> numbers);

/// Reads the members of a request's object. One that is null counts as missing, and one of the
/// wrong type or range gets a `Refusal` that names it.
class Members {
 public:
  /// `path` is where the object lies, such as "messages[0]". It is empty for the whole request.
  Members(const json::value& object, std::string path);

  const json::value* find(std::string_view name);
  const json::value& require(std::string_view name);

  std::optional<std::string_view> text(std::string_view name);
  std::string_view required_text(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<double> number(std::string_view name, double least, double most);
  std::optional<std::int64_t> integer(std::string_view name, std::int64_t least,
                                      std::int64_t most = std::numeric_limits<std::int64_t>::max());
  /// Each is empty if it is missing.
  std::span<const json::value> array(std::string_view name);
  Members object(std::string_view name);
  /// For an element of that array.
  Members element(std::string_view name, std::size_t index);

  /// For a member that is honoured only if it asks for what happens anyway.
  void allow_only(std::string_view name, const json::value& usual);
  /// Refuses any member that has not been asked for.
  void finish() const;
  /// `problem` is the rest of a sentence that starts with the member's name.
  [[noreturn]] void reject(std::string_view name, std::string_view problem) const;

  const json::object& all() const { return *object_; }

 private:
  std::string path_of(std::string_view name) const;

  const json::object* object_;
  std::string path_;
  std::vector<std::string_view> known_;
};

}  // namespace troupe::serving
