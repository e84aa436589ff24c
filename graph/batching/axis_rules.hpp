#pragma once

// Along which axes of its inputs an operator treats each position on its own.

#include "graph/batching/pairing.hpp"

namespace troupe::ir {

/// A node whose inputs have fixed shapes, alone and in a batch.
struct PairedNode {
  const Op& op;
  std::span<const Pairing> inputs;
  const Inference& alone;
  const Inference& batch;
};

/// Whether the input does no more than give the output its shape or its dtype, so that it may
/// depend on the size of the batch.
bool only_shapes(const Op& op, std::size_t input);

/// Whether such inputs, though they differ, have the node read its first one in the same way.
bool reads_alike(const PairedNode& node);

/// Whether the node carries an axis of an input over to an output, and treats its positions apart
/// and alike. It is false for any operator that has no rule.
bool keeps_apart(const PairedNode& node, std::size_t input, std::size_t axis, std::size_t output);

}  // namespace troupe::ir
