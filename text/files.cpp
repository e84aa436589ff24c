#include "text/files.hpp"

#include <fstream>

#include "text/refuse.hpp"
#include "text/unicode.hpp"

namespace troupe::text {

bool is_there(const std::filesystem::path& path) {
  std::error_code unknown;
  return exists(symlink_status(path, unknown));
}

std::string read_file(const std::filesystem::path& path) {
  constexpr std::size_t most_bytes = 256 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  for (std::array<char, 1 << 16> block; file && bytes.size() <= most_bytes;)
    bytes.append(block.data(), file.read(block.data(), block.size()).gcount());
  if (bytes.size() > most_bytes)
    refuse(ErrorCode::unsupported, "{} has more than {} bytes", path.string(), most_bytes);
  if (!file.eof())
    refuse(ErrorCode::io, "cannot read {}: {}", path.string(),
           std::generic_category().message(errno));
  return bytes;
}

Json read_settings(const std::filesystem::path& path) try {
  // Copying a value takes stack for each level.
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*part*/) {
    if (depth > 100) refuse(ErrorCode::invalid_model, "{} is nested over 100 deep", path.string());
    return true;
  };
  Json settings = is_there(path) ? Json::parse(read_file(path), limit_depth) : Json::object();
  if (!settings.is_object())
    refuse(ErrorCode::invalid_model, "{} is not a JSON object", path.string());
  return settings;
} catch (const Json::exception& error) {
  refuse(ErrorCode::invalid_model, "{} is not JSON: {}", path.string(), repaired(error.what()));
}

const Json& member(const Json& object, std::string_view key) {
  static const Json missing;
  const auto found = object.find(key);
  return found != object.end() ? *found : missing;
}

}  // namespace troupe::text
