#pragma once

#include <string>
#include <troupe/troupe.hpp>
#include <vector>

namespace examples {

/// An image classifier from the files of Hugging Face's ResNetForImageClassification.
struct ResNet {
  /// `model` is a folder or a repository.
  static ResNet load(const std::string& model, std::int64_t top);

  /// From uint8 "pixels" of [height, width, 3] to the `top` likeliest "labels" and their "chances".
  troupe::Graph graph;
  std::vector<std::string> labels;
};

}  // namespace examples
