#pragma once

// The operators that `foreach`, `while_loop` and `cond`, and ONNX's Loop, Scan and If, become.
//
// A body is closed. What it uses from outside it "captures": each such value is an input of the
// node, after the node's own, and an input of the body, after the body's own.

#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::ops {

/// Runs its body until the limit is reached, the scanned tensors end or the condition is false.
///
///              the node                       its body
///     inputs   limit?, condition?             index
///              carried, scanned, captured     carried, slices, captured
///     outputs  carried, stacks                carried, steps, condition?
struct Loop {
  /// How a tensor is cut into slices, or steps are stacked into one.
  struct Direction {
    std::int64_t axis = 0;
    bool reversed = false;
    /// Whether a stack has a row for each iteration up to the limit, with zeros after the last.
    bool pads = false;

    static auto fields(auto& self) { return std::tie(self.axis, self.reversed, self.pads); }
  };

  static constexpr std::size_t limit_input = 0;
  static constexpr std::size_t condition_input = 1;
  static constexpr std::size_t first_carried_input = 2;

  std::size_t carried = 0;
  std::vector<Direction> scanned{};
  std::vector<Direction> stacked{};
  /// Whether the body gives the condition for the next iteration. That is not read at the limit.
  bool body_decides = false;
  /// Whether each carried value must keep its shape.
  bool keeps_shapes = false;
  /// Whether the slices of a vector have the shape [1], as in MXNet, rather than none.
  bool slices_keep_a_dimension = false;
  /// The most iterations in flight, or 0 for the model's default.
  int window = 0;

  static auto fields(auto& self) {
    return std::tie(self.carried, self.scanned, self.stacked, self.body_decides, self.keeps_shapes,
                    self.slices_keep_a_dimension, self.window);
  }

  std::size_t first_scanned_input() const { return first_carried_input + carried; }
  std::size_t first_captured_input() const { return first_scanned_input() + scanned.size(); }
  bool is_scanned(std::size_t input) const {
    return input >= first_scanned_input() && input < first_captured_input();
  }
  std::size_t output_count() const { return carried + stacked.size(); }
};

/// Runs its first body if the condition is true, or else its second. The node's inputs are the
/// condition, what the first body captures, and what the second does.
struct If {};

/// Runs its body once. Its nodes are all on an accelerator or work on sizes, so for inputs of the
/// same shapes they can be recorded and launched as one. The node's inputs are the body's.
struct Region {};

/// Has workers run its body once. The node's inputs are the body's.
struct Remote {
  /// Its number among the model's subgraphs.
  std::size_t subgraph = 0;
};

/// Brings its input to the client, if workers hold that.
struct Fetch {};

/// Calls a function of the application's with its inputs.
struct Callback {
  std::function<std::vector<Tensor>(const std::vector<Value>&)> function{};
  std::vector<Type> results{};
};

}  // namespace troupe::ops

namespace troupe::ir {

/// Among the inputs of an If or a Region, the first that one of its bodies captures.
inline std::size_t first_captured_input(const Op& op, std::size_t body) {
  if (op.is<ops::Region>()) return 0;
  return body == 0 ? 1 : 1 + op.bodies()[0]->inputs.size();
}

bool same_but_for_shape(const Type& a, const Type& b);
/// The narrowest type that both are of.
Type join(const Type& a, const Type& b);

/// Throws unless a carried value keeps its kind and its dtype.
void require_same_state(std::size_t carried, const Type& first, const Type& next);

// The rules below take shapes that may be dynamic, and throw if they cannot hold.

/// A condition has one element.
void require_condition(const Shape& shape);
/// A carried value that must keep its shape has not gone from `before` to another.
void require_kept_shape(std::size_t carried, const Shape& before, const Shape& after);
/// The length that the scanned tensors share. Those of unknown rank are left out.
std::int64_t scanned_length(const ops::Loop& loop, std::span<const Type> inputs);
Shape slice_shape(const ops::Loop& loop, std::size_t scanned, const Shape& data);
Shape stack_shape(const ops::Loop::Direction& direction, std::int64_t rows, const Shape& step);

/// The types that the body's inputs have in the first iteration, given those of the node's.
std::vector<Type> first_iteration_types(const ops::Loop& loop, std::span<const Type> inputs);

}  // namespace troupe::ir
