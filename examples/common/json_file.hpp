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

/// The names of the classes in a Hugging Face model's configuration, by their numbers.
inline std::vector<std::string> labels_in(const nlohmann::json& config) {
  const nlohmann::json& names = config.at("id2label");
  std::vector<std::string> labels;
  while (labels.size() < names.size()) labels.push_back(names.at(std::to_string(labels.size())));
  return labels;
}

}  // namespace examples
