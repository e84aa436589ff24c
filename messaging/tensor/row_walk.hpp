#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "support/function_ref.hpp"
#include "troupe/shape.hpp"

namespace troupe {

/// Steps through several strided tensors of one shape together, a row at a time, in the memory
/// order of the first. Axes that every tensor lays out alike are merged into longer rows.
class RowWalk {
 public:
  static constexpr std::size_t max_operands = 4;
  /// A number of elements for each tensor.
  using Offsets = std::array<std::int64_t, max_operands>;
  /// Takes where a row starts in each tensor, and its length.
  using Visitor = FunctionRef<void(const Offsets&, std::int64_t)>;

  /// The same for some rows that are `row_steps` apart, and how many there are.
  using RunVisitor = FunctionRef<void(const Offsets&, std::int64_t length, std::int64_t rows)>;

  RowWalk(const Shape& shape, std::span<const Strides> operands);
  RowWalk(const Shape& shape, std::initializer_list<Strides> operands)
      : RowWalk(shape, std::span(operands.begin(), operands.size())) {}

  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::int64_t row_length() const { return axes_[0].length; }
  /// How far apart the elements of a row are.
  const Offsets& steps() const { return axes_[0].steps; }
  const Offsets& row_steps() const { return axes_[1].steps; }

  /// Visits the elements numbered `first` up to `last`, so that threads can share a walk.
  void visit(std::int64_t first, std::int64_t last, Visitor visitor) const;
  /// The same, with less work for each row.
  void visit_runs(std::int64_t first, std::int64_t last, RunVisitor visitor) const;
  void visit(Visitor visitor) const { visit(0, size_, visitor); }

  /// Visits those elements one at a time.
  template <class Body>
  void visit_each(std::int64_t first, std::int64_t last, const Body& body) const {
    visit(first, last, [&](Offsets at, std::int64_t length) {
      for (; length > 0; --length) {
        body(at);
        for (std::size_t operand = 0; operand < max_operands; ++operand)
          at[operand] += steps()[operand];
      }
    });
  }

 private:
  struct Axis {
    std::int64_t length = 1;
    Offsets steps{};
  };

  /// Innermost first.
  std::array<Axis, Shape::max_rank> axes_{};
  std::size_t rank_ = 0;
  std::int64_t size_;
};

}  // namespace troupe
