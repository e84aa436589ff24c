#include "examples/common/weights.hpp"

#include <troupe/files.hpp>

namespace examples {

Weights read_weights(const std::filesystem::path& path) {
  Weights weights;
  for (auto& [name, value] : troupe::read_safetensors(path).tensors) {
    const troupe::Tensor tensor = std::exchange(value, {}).tensor();
    if (is_floating(tensor.dtype())) weights[name] = tensor.cast(troupe::DType::float32);
  }
  return weights;
}

}  // namespace examples
