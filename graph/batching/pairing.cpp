#include "graph/batching/pairing.hpp"

#include "graph/ir/describe.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::ir {
namespace {

/// Calls `visit` for each element of a batch, in order, with its item and its place in that.
void for_each_element(const Shape& alone, Stacking stacking, std::int64_t count,
                      FunctionRef<void(std::int64_t item, std::int64_t place)> visit) {
  const std::int64_t block = stacking.run * alone.slice(stacking.axis + 1).element_count();
  for (std::int64_t first = 0; first < alone.element_count(); first += block) {
    for (std::int64_t item = 0; item < count; ++item) {
      for (std::int64_t place = first; place < first + block; ++place) visit(item, place);
    }
  }
}

}  // namespace

std::string to_string(const Obstacle& obstacle) {
  return title_of(obstacle.node->op, obstacle.node->name).append(" ").append(obstacle.fault);
}

std::optional<std::size_t> stacked_axis(const Shape& alone, const Shape& batch,
                                        std::int64_t count) {
  if (alone.rank() != batch.rank()) return std::nullopt;
  std::optional<std::size_t> found;
  for (std::size_t axis = 0; axis < alone.rank(); ++axis) {
    if (alone[axis] == batch[axis]) continue;
    if (found || batch[axis] % count != 0 || batch[axis] / count != alone[axis])
      return std::nullopt;
    found = axis;
  }
  return found;
}

std::optional<Stacking> reshaped(Stacking stacking, const Shape& before, const Shape& after,
                                 std::size_t axis) {
  if (before.element_count() == 0) return Stacking{axis, Stacking::any_run};
  const std::int64_t run = stacking.run != Stacking::any_run ? stacking.run : before[stacking.axis];
  // An item has so many elements in a row, whatever the shape.
  const std::int64_t block = run * before.slice(stacking.axis + 1).element_count();
  const std::int64_t position = after.slice(axis + 1).element_count();
  if (block % position != 0 || after[axis] % (block / position) != 0) return std::nullopt;
  return Stacking{axis, block / position};
}

std::optional<Stacking> stacking_of(const Tensor& alone, const Tensor& batch, std::int64_t count,
                                    std::int64_t step) {
  const std::optional<std::size_t> axis = stacked_axis(alone.shape(), batch.shape(), count);
  if (!axis || alone.dtype() == DType::string) return std::nullopt;
  const std::vector<double> own = to_doubles(alone);
  const std::vector<double> all = to_doubles(batch);
  const Stacking stacking{*axis, alone.shape()[*axis]};
  bool agrees = true;
  auto next = all.begin();
  for_each_element(alone.shape(), stacking, count, [&](std::int64_t item, std::int64_t place) {
    agrees &= *next++ == own[place] + static_cast<double>(item * step);
  });
  return agrees ? std::optional(stacking) : std::nullopt;
}

Tensor numbered(const Shape& alone, Stacking stacking, std::int64_t count) {
  if (stacking.run == Stacking::any_run) stacking.run = alone[stacking.axis];
  Shape shape = alone;
  shape[stacking.axis] *= count;
  Tensor numbers = Tensor::uninitialized(DType::int64, shape);
  auto next = numbers.edit<std::int64_t>().begin();
  const std::int64_t each = alone.element_count();
  for_each_element(alone, stacking, count,
                   [&](std::int64_t item, std::int64_t place) { *next++ = item * each + place; });
  return numbers;
}

}  // namespace troupe::ir
