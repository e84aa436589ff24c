#pragma once

#include <string>
#include <troupe/troupe.hpp>
#include <vector>

namespace examples {

/// An object detector from the files of Hugging Face's DetrForObjectDetection, on a ResNet-50.
struct Detr {
  /// `model` is a folder or a repository. It sees pictures with `size` pixels on their longer side.
  static Detr load(const std::string& model, std::int64_t size);

  /// From uint8 "pixels" of [height, width, 3] to a row for each of 100 guesses, in "kinds", their
  /// "scores" and "boxes". A box is its centre's x and y, its width and its height, each from 0
  /// to 1.
  troupe::Graph graph;
  std::vector<std::string> kinds;
};

}  // namespace examples
