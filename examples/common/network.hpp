#pragma once

#include <troupe/troupe.hpp>

#include "examples/common/weights.hpp"

namespace examples {

/// For classes that write a network as a graph, given its weights.
class NetworkWriter {
 protected:
  using Symbol = troupe::Symbol;
  using Tensor = troupe::Tensor;

  NetworkWriter(std::string name, Weights weights)
      : graph_(std::move(name)), weights_(std::move(weights)) {}

  bool has_weight(const std::string& name) const { return weights_.contains(name); }
  const Tensor& stored(const std::string& name) const {
    if (!has_weight(name)) throw std::runtime_error("the model has no weight " + name);
    return weights_.at(name);
  }

  Symbol number(std::int64_t value) { return graph_.constant(Tensor::scalar(value)); }
  Symbol real(float value) { return graph_.constant(Tensor::scalar(value)); }
  Symbol list(std::initializer_list<std::int64_t> values) {
    return graph_.constant(Tensor::of<std::int64_t>({std::ssize(values)}, values));
  }

  troupe::Graph graph_;

 private:
  Weights weights_;
};

}  // namespace examples
