#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "messaging/tensor/tensor_body.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

/// Some positions along an axis, as a tensor of their own.
inline Tensor part_of(const Tensor& whole, std::size_t axis, std::int64_t start,
                      std::int64_t count) {
  return clone(narrow(whole, axis, start, count));
}

/// Uniform over the whole numbers from `least` to `most`.
inline Tensor whole_numbers(const Shape& shape, int least, int most, DType dtype) {
  Tensor values = random(shape);
  const auto count = static_cast<float>(most - least + 1);
  for (float& each : values.edit<float>())
    each = static_cast<float>(least) + std::min(std::floor((each + 1) / 2 * count), count - 1);
  return values.cast(dtype);
}

/// An initializer in ONNX's text syntax.
inline std::string initializer(const std::string& name, const Tensor& tensor) {
  const Tensor values = tensor.cast(DType::float64);
  return fmt::format("{}[{}] {} = {{{}}}",
                     tensor.dtype() == DType::float32 ? "float" : to_string(tensor.dtype()),
                     fmt::join(tensor.shape().begin(), tensor.shape().end(), ","), name,
                     fmt::join(values.values<double>(), ","));
}

inline Graph graph_from(const std::string& text, int opset = 24) {
  const Scratch folder;
  return Graph::load(folder.write("model.onnx", onnx_model(text, opset)));
}

inline const Runtime& one_thread() {
  static const Runtime runtime({.threads = 1});
  return runtime;
}

/// The operators of some nodes, and of those in their bodies.
inline Strings all_ops(const std::vector<NodeInfo>& nodes) {
  Strings ops;
  for (const NodeInfo& node : nodes) {
    ops.push_back(node.op);
    for (const auto& body : node.bodies)
      std::ranges::copy(all_ops(body.nodes), std::back_inserter(ops));
  }
  return ops;
}

}  // namespace troupe::test
