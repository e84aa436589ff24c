#pragma once

#include <span>
#include <string_view>

#include "graph/ir/op_def.hpp"
#include "troupe/array.hpp"
#include "troupe/operator.hpp"

namespace troupe::actors {

/// An imperative call of one operator.
struct Call {
  const ir::Op& op;
  /// Null for one that is left out.
  std::span<const Array> inputs;
  /// One for each output. Those that are null become new arrays.
  std::span<Array> outputs;
  std::string_view name{};
  /// Says where it runs if none of the others does. It may be null.
  const Array* place = nullptr;
};

/// Hands the call to its runtime, or adds it to the body that this thread is writing.
void perform(const Call& call);
/// The same for a custom operator, whose states are written as well as read.
void perform_custom(const Call& call);

/// Either, for what the application asks. `given` are its own outputs, if it has any; `count` is
/// how many it wants, or 0 for the usual.
Arrays perform(const ir::Op& op, std::span<const Array> inputs, std::span<const Array> given,
               std::size_t count, std::string_view name = {}, const Array* place = nullptr);

struct PreparedCall {
  ir::Op op;
  Arrays inputs;
};

/// What an `Operator` has been told, with an array for each input.
PreparedCall prepare_call(const Operator& builder);

/// An array that keeps the value which `array` has now.
Array snapshot(const Array& array);

/// Throws unless an array of the type `target` can take output `index`, of the type `result`.
void require_destination(std::size_t index, const Type& target, const Type& result);

}  // namespace troupe::actors
