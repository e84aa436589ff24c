#include "tests/cuda/host/arrays.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace troupe::test::host {
namespace {

std::int64_t count_of(const Dims& dims, std::size_t first = 0) {
  return std::accumulate(dims.begin() + static_cast<std::ptrdiff_t>(first), dims.end(),
                         std::int64_t{1}, std::multiplies<>());
}

Array gathered(const Array& source, const Dims& dims, const Dims& strides) {
  Array result(dims);
  float* next = result.values.data();
  for_each_offset(dims, strides, [&](std::int64_t offset) { *next++ = source.values[offset]; });
  return result;
}

/// Moves axis 1 to the end, or back from there.
Array with_channels(const Array& array, bool last) {
  std::vector<std::size_t> order(array.dims.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, last ? order.begin() + 2 : order.end() - 1, order.end());
  return array.transposed(order);
}

/// The pixel of `x` that a tap covers at a pixel of `y`. Both count on through the items. It is
/// negative in the padding.
std::int64_t pixel_under(const Correlation& all, std::int64_t stop, std::int64_t tap) {
  std::int64_t pixel = 0;
  std::int64_t step = 1;
  for (std::size_t axis = all.strides.size(); axis-- > 0;) {
    const std::int64_t stops = all.y.dims[axis + 2];
    const std::int64_t taps = all.weights.dims[axis + 2];
    const std::int64_t at =
        stop % stops * all.strides[axis] + tap % taps * all.dilations[axis] - all.pad_before[axis];
    if (at < 0 || at >= all.x.dims[axis + 2]) return -1;
    pixel += at * step;
    step *= all.x.dims[axis + 2];
    stop /= stops;
    tap /= taps;
  }
  return stop * step + pixel;
}

void add_scaled(float* target, const float* source, float factor, std::int64_t count) {
  for (std::int64_t at = 0; at < count; ++at) target[at] += factor * source[at];
}

}  // namespace

void for_each_offset(const Dims& dims, const Dims& strides,
                     const std::function<void(std::int64_t)>& body) {
  Dims at(dims.size());
  std::int64_t offset = 0;
  for (std::int64_t left = count_of(dims); left > 0; --left) {
    body(offset);
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++at[axis] < dims[axis]) break;
      offset -= std::exchange(at[axis], 0) * strides[axis];
    }
  }
}

Array::Array(Dims sizes, float filler) : dims(std::move(sizes)), values(count_of(dims), filler) {}

Dims Array::strides() const {
  Dims result;
  for (const std::int64_t length : dims)
    result.push_back(length == 1 ? 0 : count_of(dims, result.size() + 1));
  return result;
}

Array Array::broadcast(const Dims& wanted) const {
  Dims own = strides();
  own.insert(own.begin(), wanted.size() - own.size(), 0);
  return gathered(*this, wanted, own);
}

Array Array::transposed(const std::vector<std::size_t>& order) const {
  const auto in_order = [&](const Dims& all) {
    Dims result;
    for (const std::size_t axis : order) result.push_back(all[axis]);
    return result;
  };
  return gathered(*this, in_order(dims), in_order(strides()));
}

Array zipped(const Array& a, const Array& b, const Dims& dims, Binary function) {
  Array result = a.broadcast(dims);
  std::ranges::transform(result.values, b.broadcast(dims).values, result.values.begin(), function);
  return result;
}

Array reduced(const Array& x, const Dims& dims, float identity, Binary function) {
  Array result(dims, identity);
  const float* next = x.values.data();
  for_each_offset(x.dims, result.strides(), [&](std::int64_t offset) {
    result.values[offset] = function(result.values[offset], *next++);
  });
  return result;
}

Array positions(const Dims& dims, std::size_t axis) {
  Dims line(dims.size(), 1);
  line[axis] = dims[axis];
  Array counted(line);
  std::iota(counted.values.begin(), counted.values.end(), 0.0F);
  return counted.broadcast(dims);
}

Array matmul(const Array& a, const Array& b) {
  const std::int64_t rows = a.dims[a.dims.size() - 2];
  const std::int64_t depth = a.dims.back();
  Dims dims = a.dims;
  const std::int64_t columns = dims.back() = b.dims.back();
  Array y(dims);
  for (std::int64_t at = 0; at < std::ssize(a.values); ++at) {
    const std::int64_t row = at / depth;
    add_scaled(&y.values[row * columns], &b.values[(row / rows * depth + at % depth) * columns],
               a.values[at], columns);
  }
  return y;
}

Array Correlation::solve(Unknown unknown) const {
  Array images = with_channels(x, true);
  Array filters = with_channels(weights, true);
  Array results = with_channels(y, true);
  const std::int64_t inputs = weights.dims[1];
  const std::int64_t outputs = y.dims[1];
  const std::int64_t in_a_group = outputs / (x.dims[1] / inputs);
  const std::int64_t taps = count_of(weights.dims, 2);
  for (std::int64_t stop = 0; stop < std::ssize(y.values) / outputs; ++stop) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t pixel = pixel_under(*this, stop, tap);
      for (std::int64_t output = 0; output < outputs && pixel >= 0; ++output) {
        float* const image = &images.values[pixel * x.dims[1] + output / in_a_group * inputs];
        float* const filter = &filters.values[(output * taps + tap) * inputs];
        float& result = results.values[stop * outputs + output];
        if (unknown == Unknown::y)
          result = std::transform_reduce(image, image + inputs, filter, result);
        if (unknown == Unknown::x) add_scaled(image, filter, result, inputs);
        if (unknown == Unknown::weights) add_scaled(filter, image, result, inputs);
      }
    }
  }
  return with_channels(unknown == Unknown::x   ? images
                       : unknown == Unknown::y ? results
                                               : filters,
                       false);
}

}  // namespace troupe::test::host
