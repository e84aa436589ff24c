#pragma once

// The arithmetic of cuDNN's operations, by their definitions.

#include <cstdint>
#include <functional>
#include <vector>

namespace troupe::test::host {

using Dims = std::vector<std::int64_t>;

/// Calls `body` with the offset of each element, in row-major order.
void for_each_offset(const Dims& dims, const Dims& strides,
                     const std::function<void(std::int64_t)>& body);

/// Row-major.
struct Array {
  explicit Array(Dims sizes, float filler = 0);

  /// With 0 along each axis of length 1, so that it broadcasts.
  Dims strides() const;
  Array broadcast(const Dims& wanted) const;
  Array transposed(const std::vector<std::size_t>& order) const;

  Dims dims;
  std::vector<float> values;
};

using Binary = float (*)(float, float);

/// Both broadcast to `dims`.
Array zipped(const Array& a, const Array& b, const Dims& dims, Binary function);
/// Along the axes where `dims` has 1.
Array reduced(const Array& x, const Dims& dims, float identity, Binary function);
/// Each element's position along an axis.
Array positions(const Dims& dims, std::size_t axis);
/// Of two stacks of as many matrices.
Array matmul(const Array& a, const Array& b);

/// A cross-correlation. One of its three arrays is zeros, and gets what the other two give it.
struct Correlation {
  enum class Unknown : std::uint8_t { x, weights, y };

  Array solve(Unknown unknown) const;

  Array x;
  Array weights;
  Array y;
  Dims pad_before;
  Dims strides;
  Dims dilations;
};

}  // namespace troupe::test::host
