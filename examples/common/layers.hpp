#pragma once

#include <cmath>
#include <random>
#include <troupe/troupe.hpp>

namespace examples {

/// Adds layers whose weights start as seeded noise. The names make them weights.
class Layers {
 public:
  explicit Layers(troupe::Graph& graph, unsigned seed = 1) : graph_(graph), generator_(seed) {}

  /// Uniform from `-bound` to `bound`.
  troupe::Symbol weight(const std::string& name, const troupe::Shape& shape, float bound) {
    troupe::Tensor values = troupe::Tensor::uninitialized(troupe::DType::float32, shape);
    std::uniform_real_distribution<float> noise(-bound, bound);
    for (float& value : values.edit<float>()) value = noise(generator_);
    return graph_.constant(values, name);
  }

  /// Over the last axis.
  troupe::Symbol linear(const std::string& name, troupe::Symbol x, std::int64_t inputs,
                        std::int64_t outputs) {
    x = graph_.add(troupe::ops::MatMul{}, x,
                   weight(name + ".weight", {inputs, outputs}, bound_for(inputs)));
    return x + weight(name + ".bias", {outputs}, bound_for(inputs));
  }

  /// Of 3 x 3, and padded to keep the size.
  troupe::Symbol convolution(const std::string& name, troupe::Symbol x, std::int64_t inputs,
                             std::int64_t outputs) {
    const float bound = bound_for(9 * inputs);
    const troupe::Symbol filters = weight(name + ".weight", {outputs, inputs, 3, 3}, bound);
    return graph_.add(troupe::ops::Conv{{.pads = {1, 1, 1, 1}}}, x, filters,
                      weight(name + ".bias", {outputs}, bound));
  }

  static float bound_for(std::int64_t inputs) { return 1 / std::sqrt(static_cast<float>(inputs)); }

 private:
  troupe::Graph& graph_;
  std::mt19937 generator_;
};

}  // namespace examples
