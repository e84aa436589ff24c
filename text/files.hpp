#pragma once

// The text files in a model's folder.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace troupe::text {

using Json = nlohmann::json;

/// Whether something has that name, even a link that leads nowhere.
bool is_there(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
/// A JSON object, which is empty if there is no such file.
Json read_settings(const std::filesystem::path& path);

/// Null if it is missing.
const Json& member(const Json& object, std::string_view key);

template <class T>
std::optional<T> optional_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

}  // namespace troupe::text
