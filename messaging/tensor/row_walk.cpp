#include "messaging/tensor/row_walk.hpp"

#include <algorithm>

#include "messaging/tensor/strides.hpp"

namespace troupe {

RowWalk::RowWalk(const Shape& shape, std::span<const Strides> operands)
    : size_(shape.element_count()) {
  const AxisOrder order = memory_order(operands.front());
  for (std::size_t place = order.rank(); place-- > 0;) {
    Axis axis{.length = shape[order[place]]};
    if (axis.length == 1) continue;
    bool continues = rank_ > 0;
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      axis.steps[operand] = operands[operand][order[place]];
      continues = continues &&
                  axis.steps[operand] == axes_[rank_ - 1].steps[operand] * axes_[rank_ - 1].length;
    }
    if (continues) {
      axes_[rank_ - 1].length *= axis.length;
    } else {
      axes_[rank_++] = axis;
    }
  }
}

void RowWalk::visit(std::int64_t first, std::int64_t last, Visitor visitor) const {
  visit_runs(first, last, [&](Offsets at, std::int64_t length, std::int64_t rows) {
    for (; rows > 0; --rows) {
      visitor(at, length);
      for (std::size_t operand = 0; operand < max_operands; ++operand)
        at[operand] += row_steps()[operand];
    }
  });
}

void RowWalk::visit_runs(std::int64_t first, std::int64_t last, RunVisitor visitor) const {
  if (first >= last) return;
  std::array<std::int64_t, Shape::max_rank> position{};
  Offsets offsets{};
  const auto move = [&](std::size_t axis, std::int64_t distance) {
    position[axis] += distance;
    for (std::size_t operand = 0; operand < max_operands; ++operand) {
      offsets[operand] += distance * axes_[axis].steps[operand];
    }
  };
  std::int64_t rest = first;
  for (std::size_t axis = 0; rest > 0; rest /= axes_[axis++].length) {
    move(axis, rest % axes_[axis].length);
  }

  while (true) {
    const std::int64_t length = std::min(row_length() - position[0], last - first);
    const bool is_one = length < row_length() || length == last - first;
    const std::int64_t rows =
        is_one ? 1 : std::min(axes_[1].length - position[1], (last - first) / length);
    visitor(offsets, length, rows);
    first += length * rows;
    if (first == last) return;
    move(1, rows - 1);
    move(0, -position[0]);
    std::size_t axis = 1;
    for (; position[axis] + 1 == axes_[axis].length; ++axis) move(axis, -position[axis]);
    move(axis, 1);
  }
}

}  // namespace troupe
