#pragma once

#include <filesystem>
#include <troupe/value.hpp>

namespace examples {

/// Labelled images of 28 x 28 bytes, in the files of MNIST and Fashion-MNIST.
class Dataset {
 public:
  /// `part` is "train" or "t10k".
  Dataset(const std::filesystem::path& folder, const std::string& part);

  std::size_t size() const { return labels_.size(); }
  /// The "images", from 0 to 1, and the "labels" of some examples.
  troupe::Inputs batch(std::span<const std::size_t> examples) const;

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> labels_;
};

}  // namespace examples
