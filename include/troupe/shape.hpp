#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace troupe {

/// In a graph, a dimension that may change from call to call. A tensor never has one.
inline constexpr std::int64_t dynamic = -1;

/// The dimensions of a tensor, outermost first. A scalar has none.
class Shape {
 public:
  /// More dimensions than this are refused.
  static constexpr std::size_t max_rank = 12;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  explicit Shape(std::span<const std::int64_t> dims);
  static Shape filled(std::size_t rank, std::int64_t dim);

  std::size_t rank() const noexcept { return rank_; }
  std::int64_t operator[](std::size_t axis) const noexcept { return dims_[axis]; }
  std::int64_t& operator[](std::size_t axis) noexcept { return dims_[axis]; }
  std::int64_t back() const noexcept { return dims_[rank_ - 1]; }
  const std::int64_t* begin() const noexcept { return dims_.data(); }
  const std::int64_t* end() const noexcept { return dims_.data() + rank_; }

  void push_back(std::int64_t dim);
  /// The dimensions from `first` up to, but not including, `last`.
  Shape slice(std::size_t first, std::size_t last = max_rank) const;
  /// These dimensions followed by those of `tail`.
  Shape concat(const Shape& tail) const;

  /// Whether no dimension is `dynamic`.
  bool is_static() const noexcept;
  /// The product of the dimensions, or `dynamic` if that is open. Throws if it overflows.
  std::int64_t element_count() const;

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    // Shapes are short, so this beats the call of memcmp that plain `equal` would become.
    return std::ranges::equal(a, b, [](auto x, auto y) { return x == y; });
  }

 private:
  std::size_t rank_ = 0;
  std::array<std::int64_t, max_rank> dims_{};
};

/// For each axis, how many elements apart its neighbours lie in memory.
using Strides = Shape;

/// Such as "[?, 3, 224, 224]".
std::string to_string(const Shape& shape);

}  // namespace troupe
