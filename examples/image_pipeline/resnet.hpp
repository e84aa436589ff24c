#pragma once

#include <filesystem>
#include <string>
#include <troupe/troupe.hpp>
#include <vector>

namespace examples {

/// An image classifier from the files of Hugging Face's ResNetForImageClassification.
struct ResNet {
  static ResNet load(const std::filesystem::path& config, const std::filesystem::path& weights);

  /// From normalised "images" of [N, 3, H, W] to "scores" of [N, labels].
  troupe::Graph graph;
  std::vector<std::string> labels;
};

}  // namespace examples
