#include "messaging/tensor/strides.hpp"

#include <algorithm>
#include <cstdlib>

namespace troupe {

Strides row_major(const Shape& shape) {
  Strides strides = shape;
  std::int64_t step = 1;
  for (std::size_t axis = shape.rank(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Strides strides_in_order(const Shape& shape, const AxisOrder& order) {
  const Strides ordered = row_major(permuted(shape, order));
  Strides strides = shape;
  for (std::size_t place = 0; place < order.rank(); ++place) strides[order[place]] = ordered[place];
  return strides;
}

Strides channels_last(const Shape& shape) {
  AxisOrder order{0};
  for (std::size_t axis = 2; axis < shape.rank(); ++axis) {
    order.push_back(static_cast<std::int64_t>(axis));
  }
  order.push_back(1);
  return strides_in_order(shape, order);
}

AxisOrder memory_order(const Strides& strides) {
  // An insertion sort: it keeps ties in place and does not allocate.
  AxisOrder order;
  for (std::size_t axis = 0; axis < strides.rank(); ++axis) {
    order.push_back(static_cast<std::int64_t>(axis));
    for (std::size_t place = axis;
         place > 0 && std::abs(strides[order[place - 1]]) < std::abs(strides[axis]); --place) {
      std::swap(order[place - 1], order[place]);
    }
  }
  return order;
}

bool same_layout(const Shape& shape, const Strides& a, const Strides& b) {
  bool same = true;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) return true;
    same &= shape[axis] == 1 || a[axis] == b[axis];
  }
  return same;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  return same_layout(shape, strides, strides_in_order(shape, memory_order(strides)));
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result = Strides::filled(target.rank(), 0);
  const std::size_t added = target.rank() - shape.rank();
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) result[added + axis] = strides[axis];
  }
  return result;
}

std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides,
                                        const Shape& target) {
  Strides result = row_major(target);
  if (shape.element_count() <= 1) return result;

  // From the innermost axis out, carve each new axis from a run of evenly spaced elements.
  std::size_t unread = shape.rank();
  std::int64_t run = 1;
  std::int64_t step = 1;
  for (std::size_t axis = target.rank(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      if (shape[--unread] == 1) continue;
      if (run == 1) step = strides[unread];
      if (strides[unread] != step * run) return std::nullopt;
      run *= shape[unread];
    }
    result[axis] = step;
    step *= target[axis];
    run /= target[axis];
  }
  return result;
}

Shape permuted(const Shape& dims, const AxisOrder& order) {
  Shape result;
  for (const std::int64_t axis : order) result.push_back(dims[axis]);
  return result;
}

}  // namespace troupe
