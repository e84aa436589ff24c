#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

namespace examples {

inline nlohmann::json read_json(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  try {
    return nlohmann::json::parse(file);
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(path.string() + " is not JSON: " + error.what());
  }
}

}  // namespace examples
