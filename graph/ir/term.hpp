#pragma once

// Arithmetic that adds nodes to a graph, so that a formula reads as one.

#include <any>
#include <vector>

#include "graph/ir/pen.hpp"

namespace troupe::ir {

struct Quantity;

/// A value of a graph. A null one stands for an input that is left out, or a gradient of zero.
class Term {
 public:
  Term() = default;
  Term(Pen& pen, Edge* edge) : pen_(&pen), edge_(edge) {}

  explicit operator bool() const { return edge_ != nullptr; }
  Edge* edge() const { return edge_; }
  Pen& pen() const { return *pen_; }
  /// Throws for a null one.
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  /// Throws `unsupported` if not even the rank is known.
  const Shape& dims() const;
  std::int64_t rank() const { return static_cast<std::int64_t>(dims().rank()); }
  bool has_rank(std::int64_t wanted) const { return type().shape && rank() == wanted; }
  bool has_fixed_shape() const { return type().shape && type().shape->is_static(); }

  // Constants of the same graph.

  /// A scalar of this one's dtype.
  Term number(double value) const;
  Term integers(const Integers& values) const;
  /// Integers and lists of them, joined into one list. It is a constant if they all are.
  Term list(const std::vector<Quantity>& parts) const;
  /// The axes from `first` on.
  Term axes_from(std::int64_t first) const;

  // Each of these adds nodes only if it has to.

  Term shape() const;
  /// That of some of its axes, counted as a Slice does.
  Term shape(std::int64_t first, std::optional<std::int64_t> last = {}) const;
  /// One dimension, as a scalar.
  Term length(std::int64_t axis) const;
  Term as(DType wanted) const;
  Term dense() const;
  /// Zeros of its shape, which take no memory.
  Term zeros(Storage storage = Storage::dense) const;
  Term reshaped(const Integers& dims) const;
  Term reshaped_like(Term model) const;
  /// Undoes a broadcast of `model` to this one's shape.
  Term summed_like(Term model) const;
  /// A matrix with its last axis for columns.
  Term as_rows() const;

  // Shorthand for one operator.

  /// Here a 0 means 0.
  Term shaped(const std::vector<Quantity>& dims) const;
  Term expanded(Term dims) const;
  Term unsqueezed(const Integers& axes) const;
  Term squeezed(const Integers& axes) const;
  Term transposed(const Integers& order) const;
  Term sliced(std::int64_t axis, const Quantity& start, const Quantity& end,
              std::int64_t step = 1) const;
  Term picked(std::int64_t axis, const Quantity& indices) const;
  /// The axes are kept.
  Term summed(const Integers& axes) const;
  Term clipped(const Quantity& least, const Quantity& most) const;
  /// The numbers from 0 up to this scalar.
  Term counted() const;
  /// A vector, ready to broadcast along one axis of `model`, whose rank need not be known.
  Term along(std::int64_t axis, Term model) const;

 private:
  Pen* pen_ = nullptr;
  Edge* edge_ = nullptr;
};

Edges edges_of(const Terms& terms);

/// Adds a node beside the first input, and returns its first output or `count` of them.
Term emit(std::any op, const Terms& inputs);
Terms emit(std::any op, const Terms& inputs, std::size_t count);
Terms emit(Op op, const Terms& inputs, std::size_t count);

/// A term, or a number that takes the dtype of the term that it meets.
struct Quantity {
  Quantity(Term value) : term(value) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Quantity(Number value) : number(static_cast<double>(value)) {}

  Term beside(const Quantity& other) const { return term ? term : other.term.number(number); }

  Term term;
  double number = 0;
};

Term operator-(Term x);
Term operator+(const Quantity& a, const Quantity& b);
Term operator-(const Quantity& a, const Quantity& b);
Term operator*(const Quantity& a, const Quantity& b);
Term operator/(const Quantity& a, const Quantity& b);
Term operator<(const Quantity& a, const Quantity& b);
Term operator>(const Quantity& a, const Quantity& b);
Term equals(const Quantity& a, const Quantity& b);
Term where(Term condition, const Quantity& then, const Quantity& otherwise);
Term square_root(Term x);
Term concat(std::int64_t axis, const Terms& parts);
Term matmul(Term a, Term b);

/// For `sliced`.
inline constexpr double to_the_end = 0x1p62;

}  // namespace troupe::ir
