#include "graph/ir/control.hpp"

#include "graph/ir/dims.hpp"
#include "support/fail.hpp"

namespace troupe::ir {

bool same_but_for_shape(const Type& a, const Type& b) {
  const bool dtype_is_open = a.dtype == DType::undefined || b.dtype == DType::undefined;
  return is_unknown(a) || is_unknown(b) ||
         (a.kind == b.kind && (a.dtype == b.dtype || dtype_is_open));
}

Type join(const Type& a, const Type& b) {
  Type both{a.dtype != DType::undefined ? a.dtype : b.dtype, std::nullopt,
            is_unknown(a) ? b.kind : a.kind, a.optional || b.optional};
  if (!a.shape || !b.shape || a.shape->rank() != b.shape->rank()) return both;
  Shape& shape = both.shape.emplace(*a.shape);
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = dynamic;
  }
  return both;
}

void require_same_state(std::size_t carried, const Type& first, const Type& next) {
  require(same_but_for_shape(first, next), "state {} starts as {}, but the body makes it {}",
          carried, first, next);
}

void require_condition(const Shape& shape) {
  const std::int64_t count = shape.element_count();
  require(count == 1 || count == dynamic, "the condition has {} elements, but needs one", count);
}

void require_kept_shape(std::size_t carried, const Shape& before, const Shape& after) {
  require(before == after, "state {} has the shape {}, but the body makes it {}", carried, before,
          after);
}

std::int64_t scanned_length(const ops::Loop& loop, std::span<const Type> inputs) {
  std::int64_t length = dynamic;
  for (std::size_t index = 0; index < loop.scanned.size(); ++index) {
    if (const std::optional<Shape>& data = inputs[loop.first_scanned_input() + index].shape) {
      length = unify(length, (*data)[checked_axis(loop.scanned[index].axis, data->rank())],
                     "the lengths of the data inputs");
    }
  }
  return length;
}

Shape slice_shape(const ops::Loop& loop, std::size_t scanned, const Shape& data) {
  const std::size_t axis = checked_axis(loop.scanned[scanned].axis, data.rank());
  if (data.rank() == 1 && loop.slices_keep_a_dimension) return {1};
  return data.slice(0, axis).concat(data.slice(axis + 1));
}

Shape stack_shape(const ops::Loop::Direction& direction, std::int64_t rows, const Shape& step) {
  const std::size_t axis = checked_axis(direction.axis, step.rank() + 1);
  return step.slice(0, axis).concat({rows}).concat(step.slice(axis));
}

std::vector<Type> first_iteration_types(const ops::Loop& loop, std::span<const Type> inputs) {
  std::vector<Type> types{{DType::int64, Shape()}};
  for (std::size_t input = ops::Loop::first_carried_input; input < inputs.size(); ++input) {
    Type& type = types.emplace_back(inputs[input]);
    if (!loop.is_scanned(input)) continue;
    const std::size_t scanned = input - loop.first_scanned_input();
    try {
      if (type.shape) type.shape = slice_shape(loop, scanned, *type.shape);
    } catch (const Error&) {
      type.shape.reset();  // The node's own rule says what is wrong.
    }
  }
  return types;
}

}  // namespace troupe::ir
