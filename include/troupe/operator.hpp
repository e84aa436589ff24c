#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "troupe/array.hpp"
#include "troupe/custom.hpp"

namespace troupe {

class Runtime;

/// A value for a parameter, kept as it prints: "1" for true, "(3,3)" or "(3,)" for a list, and a
/// float with all of its digits.
class Parameter {
 public:
  Parameter(std::string text) : text_(std::move(text)) {}
  Parameter(std::string_view text) : text_(text) {}
  Parameter(const char* text);
  template <std::integral T>
  Parameter(T number) : text_(std::to_string(+number)) {}
  Parameter(float number);
  Parameter(double number);
  Parameter(DType dtype) : text_(to_string(dtype)) {}
  Parameter(const Shape& list) : Parameter(std::vector(list.begin(), list.end())) {}
  Parameter(std::initializer_list<std::int64_t> list) : Parameter(std::vector(list)) {}
  Parameter(const std::vector<std::int64_t>& list);
  Parameter(const std::vector<float>& list);
  Parameter(const std::vector<std::string>& list);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// One forward call of a custom operator in training mode, with what its backward will read.
class CustomPass {
 public:
  const Arrays& outputs() const { return outputs_; }

  /// Calls backward, with a gradient for each output, or none if the operator needs none, and a
  /// place for that of each argument. It returns at once, like any imperative call.
  void backward(const Arrays& output_gradients, const std::vector<GradientTarget>& gradients) const;

 private:
  friend class Operator;
  struct Saved;

  Arrays outputs_;
  std::shared_ptr<const Saved> saved_;
};

/// Builds a node or a call from an operator's name. All but the name is checked when it ends.
///
///     Symbols y = Operator("Conv").set("strides", {2, 2}).input("X", x).add_to(graph, "conv0");
///     Arrays z = Operator("Softmax")(scores, 1).invoke();
class Operator {
 public:
  /// A tensor is a constant in a graph. A list stands for its members.
  using Input = std::variant<Symbol, Array, Tensor, Symbols, Arrays>;

  /// A built-in or a registered operator, or "Custom" with the parameter `op_type`. Any other name
  /// is one of MXNet's, as is every one after "mxnet.".
  explicit Operator(std::string name);

  /// A later value replaces an earlier one. A name like `__note__` is kept on the node unchecked.
  Operator& set(std::string name, const Parameter& value);
  Operator& set(std::string name, Tensor value);
  /// `position` counts the inputs and then the attributes of `describe_operator`.
  Operator& set(std::size_t position, const Parameter& value);
  /// Appends an input, whatever the position.
  Operator& set(std::size_t /*position*/, Input value) { return input(std::move(value)); }

  /// Inputs are either all named or all in order. A null one is left out.
  Operator& input(std::string name, Input value);
  Operator& input(Input value);

  /// Sets each value at its position.
  template <class... Values>
  Operator& operator()(const Values&... values) {
    inputs_.reserve(sizeof...(Values));
    std::size_t position = 0;
    (set(position++, values), ...);
    return *this;
  }

  /// Asks for optional or variadic outputs.
  Operator& outputs(std::size_t count);
  Operator& engine(Engine engine);
  /// Where a call runs if no array says so.
  Operator& on(const Runtime& runtime, Device device = {});

  /// Adds a node, and returns its outputs. A required input that was left out becomes an input of
  /// the graph, named `<name>_<input>`, or `<input>` if the node has no name. An auxiliary state
  /// becomes a constant of zeros with such a name.
  Symbols add_to(Graph& graph, std::string name = {}) const;

  /// Calls the operator, as `invoke_node` does.
  Arrays invoke() const;
  /// The same into existing arrays, as `invoke_into` does. An empty list is filled with new ones.
  void invoke(const Array& output) const;
  void invoke(Arrays& outputs) const;
  /// For a custom operator.
  CustomPass invoke_for_training() const;

 private:
  friend struct OperatorAccess;

  struct Setting {
    /// Empty for one that is given by position.
    std::optional<std::string> name;
    std::size_t position;
    std::variant<std::string, Tensor> value;
  };
  struct Binding {
    /// Empty for one that is given in order.
    std::string name;
    Input value;
  };

  std::string name_;
  std::vector<Setting> settings_;
  std::vector<Binding> inputs_;
  NodeOptions options_;
  /// An array of no elements, which stands for a runtime and a device.
  Array place_;
};

}  // namespace troupe
