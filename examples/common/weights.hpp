#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <troupe/tensor.hpp>

namespace examples {

using Weights = std::map<std::string, troupe::Tensor>;

/// The floating-point tensors of a `.safetensors` file, as float32.
Weights read_weights(const std::filesystem::path& path);

}  // namespace examples
