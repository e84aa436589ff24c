#pragma once

#include <any>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "troupe/value.hpp"

namespace troupe {

/// A value in a graph under construction. A default one stands for an optional input left out.
class Symbol {
 public:
  Symbol() = default;

  explicit operator bool() const noexcept { return graph_ != 0; }

 private:
  friend struct GraphAccess;

  std::uint64_t graph_ = 0;
  std::size_t edge_ = 0;
};

/// An input or an output of a graph.
struct Port {
  std::string name;
  Type type;
  /// A name for each dimension, such as "batch", or "" for one that has none. May be empty.
  std::vector<std::string> dim_names{};
  /// Whether a request may leave this input out, because the model holds a default.
  bool has_default = false;
  /// What `NodeInfo` calls this value. It differs from `name` only for an output that is also an
  /// input or an earlier output.
  std::string value_name{};
};

/// Such as "int64[batch, sequence]".
std::string to_string(const Port& port);

/// A description of one node, for listings and drawings.
struct NodeInfo {
  struct Operand {
    /// Unique within the graph; "" for an optional operand left out.
    std::string name;
    Type type;
    bool is_constant = false;
  };

  std::string name;
  std::string op;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// Why Troupe cannot run the node, or "" if it can.
  std::string unsupported;
};

struct NodeOptions {
  /// Shown in errors. One is made up if this is empty.
  std::string name{};
  /// How many outputs to produce, for operators that have optional or variadic ones.
  std::size_t outputs = 1;
};

/// What to compute. Every call checks its arguments, and leaves the graph as it was if it throws.
///
///     Graph graph;
///     Symbol x = graph.input("x", DType::float32, {dynamic, 4});
///     Symbol y = graph.add(ops::MatMul{}, x, graph.constant(weights));
///     graph.output("y", graph.add(ops::Relu{}, y));
class Graph {
 public:
  /// `name` is shown in errors.
  explicit Graph(std::string name = {});

  /// Reads an ONNX model. Weights stay in the file until a runtime compiles the graph. Nodes that
  /// Troupe cannot run are kept, so that they can be listed; compiling refuses them.
  static Graph load(const std::filesystem::path& path);

  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  Symbol input(std::string name, DType dtype, const Shape& shape);
  Symbol input(std::string name, const Type& type);
  Symbol constant(const Tensor& value, std::string name = {});
  void output(std::string name, Symbol value);

  /// Adds a node and returns its first output. `op` is a struct from "troupe/ops.hpp".
  template <class Op, std::same_as<Symbol>... Symbols>
  Symbol add(Op op, Symbols... inputs) {
    return add_node(std::move(op), {inputs...}).front();
  }
  /// Adds a node and returns all of its outputs.
  std::vector<Symbol> add_node(std::any op, const std::vector<Symbol>& inputs,
                               NodeOptions options = {});

  /// Applies another graph to `inputs`, in the order of its `inputs()`, and returns its outputs.
  /// The two graphs share their weights.
  std::vector<Symbol> call(const Graph& callee, const std::vector<Symbol>& inputs);

  const std::string& name() const;
  Type type(Symbol symbol) const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  /// Each node comes after those that it reads from.
  std::vector<NodeInfo> nodes() const;

 private:
  friend struct GraphAccess;
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace troupe
