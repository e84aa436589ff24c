#include "graph/gradients/term.hpp"

#include <algorithm>

#include "graph/ops/backward.hpp"
#include "messaging/fail.hpp"
#include "messaging/sparse.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

Term combine(std::any op, const Quantity& a, const Quantity& b) {
  return emit(std::move(op), {a.beside(b), b.beside(a)});
}

}  // namespace

Term Pen::operator()(Edge* edge) { return {*this, edge}; }

Term Pen::constant(const Tensor& value) {
  return {*this, graph.add_constant(make_constant(value))};
}

Terms Pen::add(Op op, const Terms& inputs, std::size_t output_count) {
  Terms outputs;
  for (Edge* const edge :
       graph.insert_node(before, std::move(op), name, edges_of(inputs), output_count).outputs) {
    outputs.push_back((*this)(edge));
  }
  return outputs;
}

const Shape& Term::dims() const {
  const std::optional<Shape>& known = type().shape;
  if (!known) fail(ErrorCode::unsupported, "its gradient needs to know the ranks of its inputs");
  return *known;
}

Term Term::number(double value) const {
  return pen_->constant(Tensor::scalar(value).cast(dtype()));
}

Term Term::integers(const Integers& values) const {
  return pen_->constant(Tensor::of<std::int64_t>({std::ssize(values)}, values));
}

Term Term::axes_from(std::int64_t first) const {
  Integers axes;
  for (std::int64_t axis = first; axis < (first < 0 ? 0 : rank()); ++axis) axes.push_back(axis);
  return integers(axes);
}

Term Term::shape() const {
  return has_fixed_shape() ? integers({dims().begin(), dims().end()}) : emit(ops::Shape{}, {*this});
}

Term Term::as(DType wanted) const {
  return dtype() == wanted ? *this : emit(ops::Cast{wanted}, {dense()});
}

Term Term::dense() const {
  return edge_ != nullptr && is_sparse(type().kind) ? emit(ops::CastStorage{}, {*this}) : *this;
}

Term Term::zeros(Storage storage) const {
  if (storage == Storage::row_sparse) {
    const Term none = pen_->constant(Tensor::zeros(dtype(), {0}));
    return emit(ops::EmbeddingGradient{}, {none, integers({}), shape()});
  }
  return emit(ops::Expand{}, {number(0), shape()});
}

Term Term::reshaped(const Integers& dims) const {
  return emit(ops::Reshape{}, {*this, integers(dims)});
}

Term Term::reshaped_like(Term model) const {
  if (has_fixed_shape() && type().shape == model.type().shape) return *this;
  return emit(ops::Reshape{.allowzero = true}, {*this, model.shape()});
}

Term Term::summed_like(Term model) const {
  if (has_fixed_shape() && type().shape == model.type().shape) return *this;
  return emit(ops::SumTo{}, {*this, model.shape()});
}

Term Term::as_rows() const {
  return type().shape && rank() == 2 ? *this : emit(ops::Flatten{.axis = -1}, {*this});
}

Edges edges_of(const Terms& terms) {
  Edges edges(terms.size());
  std::ranges::transform(terms, edges.begin(), &Term::edge);
  return edges;
}

Term emit(std::any op, const Terms& inputs) { return emit(std::move(op), inputs, 1).front(); }

Terms emit(std::any op, const Terms& inputs, std::size_t count) {
  return inputs.front().pen().add(Op(std::move(op)), inputs, count);
}

Term operator-(Term x) { return emit(ops::Neg{}, {x}); }
Term operator+(const Quantity& a, const Quantity& b) { return combine(ops::Add{}, a, b); }
Term operator-(const Quantity& a, const Quantity& b) { return combine(ops::Sub{}, a, b); }
Term operator*(const Quantity& a, const Quantity& b) { return combine(ops::Mul{}, a, b); }
Term operator/(const Quantity& a, const Quantity& b) { return combine(ops::Div{}, a, b); }
Term operator<(const Quantity& a, const Quantity& b) { return combine(ops::Less{}, a, b); }
Term operator>(const Quantity& a, const Quantity& b) { return combine(ops::Greater{}, a, b); }
Term equals(const Quantity& a, const Quantity& b) { return combine(ops::Equal{}, a, b); }

Term where(Term condition, const Quantity& then, const Quantity& otherwise) {
  return emit(ops::Where{}, {condition, then.beside(otherwise), otherwise.beside(then)});
}

Term square_root(Term x) { return emit(ops::Sqrt{}, {x}); }

}  // namespace troupe::ir
