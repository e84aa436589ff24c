#pragma once

// Graphs as bytes. docs/reference/formats.md has the layout.

#include "graph/ir/ir.hpp"
#include "messaging/wire/wire.hpp"

namespace troupe::ir {

inline constexpr std::uint32_t encoding_version = 1;
/// In place of the name of a built-in operator.
inline constexpr std::string_view custom_operator = "Custom";

/// What stands for an operand.
enum class Reference : std::uint8_t {
  left_out,
  /// Then its number among the inputs of its graph and the outputs of the nodes so far.
  value,
  /// Then its name and its number among the constants so far.
  known_constant,
  /// Then its name and its tensor.
  small_constant,
  /// Then its name. It is the next of the weights.
  weight,
  /// These two: then its name, and the constant that it is derived from.
  widened,
  transposed,
  /// Then its name, its codes, scales and zeros, its shape, and the rest of a `QuantizedRows`.
  quantized,
};
constexpr Reference last_of(Reference /*any*/) { return Reference::quantized; }

/// Some of the nodes of a graph, as a graph of their own.
struct Excerpt {
  static Excerpt whole(const Graph& graph);

  const Graph* source;
  std::vector<Terminal> inputs{};
  std::vector<const Node*> nodes{};
  std::vector<Terminal> outputs{};
};

/// Whether an encoding leaves the constant's elements out.
bool is_weight(const Constant& constant);

struct EncodedGraph {
  wire::Parcel structure;
  std::vector<ConstantPtr> weights;
};

/// Throws `unsupported` for a callback, and for nodes that belong to a device or a worker.
EncodedGraph encode(const Excerpt& excerpt);

/// Checks each node as the builder does, so that nothing about `encoded` is trusted. Custom
/// operators are looked up by name.
Graph decode(EncodedGraph encoded);

}  // namespace troupe::ir
