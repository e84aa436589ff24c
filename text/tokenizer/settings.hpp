#pragma once

// Reading the parts of a tokenizer.json.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "text/pattern.hpp"

namespace troupe::text {

using Json = nlohmann::json;

/// Null if it is missing.
const Json& member(const Json& object, std::string_view key);

template <class T>
std::optional<T> optional_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

/// A part as a flat list: none for null, and for a Sequence those that it lists under `key`.
std::vector<const Json*> steps_of(const Json& part, std::string_view key);

std::string type_of(const Json& part);
/// `kind` is the part's name in the file, such as "normalizer".
[[noreturn]] void refuse_part(std::string_view kind, const Json& part);

/// The "pattern" of a part.
Pattern pattern_of(const Json& part);

}  // namespace troupe::text
