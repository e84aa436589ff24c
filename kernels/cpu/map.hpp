#pragma once

#include <initializer_list>
#include <span>

#include "kernels/context.hpp"
#include "kernels/cpu/formulas.hpp"

namespace troupe::kernels::cpu {

/// A row function, planned over tensors that broadcast against each other.
class Map {
 public:
  using Operands = std::span<const Tensor* const>;

  /// The plan holds for any operands with the same dtypes, shapes and strides as these.
  Map(RowFunction function, RowParameters parameters, DType dtype, const Shape& shape,
      const Strides& strides, Operands operands);

  /// `target` has the planned shape and strides, and may be one of the operands.
  void write(const Context& context, const Tensor& target, Operands operands) const;
  /// Overwrites an operand if it is fit and nobody else holds it, or else allocates.
  Tensor compute(const Context& context, Operands operands) const;
  /// The number of such an operand, or else `operands.size()`.
  std::size_t spare_operand(Operands operands) const {
    std::size_t index = 0;
    while (index < operands.size() && !(can_overwrite_[index] && is_sole_owner(*operands[index])))
      ++index;
    return index;
  }

  const Strides& strides() const { return strides_; }

  /// Dense strides for the result, in the layout of an operand that is as large: the first
  /// dense one, or else the first.
  static Strides result_layout(const Shape& shape, Operands operands);

 private:
  /// Whether short rows follow each other, with each operand going on or starting again.
  bool has_short_rows_in_turn(std::size_t operands) const;
  /// Takes such rows many at a time, with copies of the operands that start again.
  void run_joined(Row row, std::int64_t rows) const;
  void step_rows(Row& row, std::int64_t rows) const;
  /// For rows whose elements are not adjacent: gathers a piece at a time.
  void run_strided(const Row& row) const;

  RowFunction function_;
  RowParameters parameters_;
  std::array<bool, Row::max_inputs> can_overwrite_{};
  std::array<bool, Row::max_inputs> repeats_{};
  /// If all of it is one short row, its length. That needs nothing below.
  std::int64_t lone_row_ = 0;
  DType dtype_;
  Shape shape_;
  Strides strides_;
  RowWalk walk_;
  /// Bytes per element of the result, then of each operand.
  std::array<std::int64_t, RowWalk::max_operands> widths_{};
  bool adjacent_ = true;
  bool joins_rows_ = false;
};

/// Tensor arithmetic, for kernels that are composed of elementwise steps. A temporary that is
/// passed as an operand is overwritten where that is possible.
class Arithmetic {
 public:
  explicit Arithmetic(const Context& context) : context_(context) {}

  /// The result has the dtype of the last operand.
  Tensor operator()(Formula formula, Tensor a, RowParameters parameters = {}) const;
  Tensor operator()(Formula formula, Tensor a, Tensor b) const;
  Tensor operator()(Formula formula, Tensor a, Tensor b, Tensor c) const;
  /// With a number for the second operand.
  Tensor operator()(Formula formula, Tensor a, double b) const;

  /// `target = formula(target, operand)`, where `target` may be a view.
  void accumulate(Formula formula, const Tensor& target, const Tensor& operand) const;

 private:
  Tensor apply(Formula formula, std::initializer_list<const Tensor*> operands,
               RowParameters parameters) const;

  const Context& context_;
};

}  // namespace troupe::kernels::cpu
