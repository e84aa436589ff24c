#include "graph/ir/term.hpp"

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

Term combine(std::any op, const Quantity& a, const Quantity& b) {
  return emit(std::move(op), {a.beside(b), b.beside(a)});
}

}  // namespace

const Type& Term::type() const {
  require(edge_ != nullptr, "an input that it needs is left out");
  return edge_->type;
}

const Shape& Term::dims() const {
  const std::optional<Shape>& known = type().shape;
  if (!known) fail(ErrorCode::unsupported, "the ranks of its inputs must be known for this");
  return *known;
}

Term Term::number(double value) const {
  return pen_->constant(Tensor::scalar(value).cast(dtype()));
}

Term Term::integers(const Integers& values) const { return pen_->constant(list_of(values)); }

Term Term::axes_from(std::int64_t first) const {
  Integers axes;
  for (std::int64_t axis = first; axis < (first < 0 ? 0 : rank()); ++axis) axes.push_back(axis);
  return integers(axes);
}

Term Term::shape() const {
  return has_fixed_shape() ? integers({dims().begin(), dims().end()}) : emit(ops::Shape{}, {*this});
}

Term Term::shape(std::int64_t first, std::optional<std::int64_t> last) const {
  const ops::Shape op{first, last};
  const Shape known = type().shape ? reported_dims(op, dims()) : Shape{dynamic};
  return known.is_static() ? integers({known.begin(), known.end()}) : emit(op, {*this});
}

Term Term::length(std::int64_t axis) const {
  if (type().shape) {
    const std::int64_t known = dims()[checked_axis(axis, dims().rank())];
    if (known != dynamic) return pen_->constant(Tensor::scalar(known));
  }
  return shape().picked(0, axis);
}

Term Term::list(const std::vector<Quantity>& parts) const {
  Terms lists;
  Integers known;
  for (const auto& [term, value] : parts) {
    if (!term) {
      known.push_back(static_cast<std::int64_t>(value));
    } else if (term.edge()->constant) {
      std::ranges::copy(to_integers(term.edge()->constant->load()), std::back_inserter(known));
    } else {
      if (!known.empty()) lists.push_back(integers(std::exchange(known, {})));
      lists.push_back(term.has_rank(1) ? term.as(DType::int64)
                                       : term.as(DType::int64).reshaped({-1}));
    }
  }
  if (!known.empty() || lists.empty()) lists.push_back(integers(known));
  return lists.size() == 1 ? lists.front() : concat(0, lists);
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

Term Term::as_rows() const { return has_rank(2) ? *this : emit(ops::Flatten{.axis = -1}, {*this}); }

Term Term::shaped(const std::vector<Quantity>& dims) const {
  return emit(ops::Reshape{.allowzero = true}, {*this, list(dims)});
}

Term Term::expanded(Term dims) const { return emit(ops::Expand{}, {*this, dims}); }

Term Term::unsqueezed(const Integers& axes) const {
  return emit(ops::Unsqueeze{}, {*this, integers(axes)});
}

Term Term::squeezed(const Integers& axes) const {
  return emit(ops::Squeeze{}, {*this, integers(axes)});
}

Term Term::transposed(const Integers& order) const { return emit(ops::Transpose{order}, {*this}); }

Term Term::sliced(std::int64_t axis, const Quantity& start, const Quantity& end,
                  std::int64_t step) const {
  return emit(ops::Slice{},
              {*this, list({start}), list({end}), integers({axis}), integers({step})});
}

Term Term::picked(std::int64_t axis, const Quantity& indices) const {
  const Term positions =
      indices.term ? indices.term
                   : pen_->constant(Tensor::scalar(static_cast<std::int64_t>(indices.number)));
  return emit(ops::Gather{axis}, {*this, positions});
}

Term Term::summed(const Integers& axes) const {
  return emit(ops::ReduceSum{.noop_with_empty_axes = true}, {*this, integers(axes)});
}

Term Term::clipped(const Quantity& least, const Quantity& most) const {
  return emit(ops::Clip{}, {*this, least.beside(*this), most.beside(*this)});
}

Term Term::counted() const { return emit(ops::Range{}, {number(0), *this, number(1)}); }

Term Term::along(std::int64_t axis, Term model) const {
  if (axis == -1) return *this;
  if (axis < 0 || model.type().shape) {
    const std::size_t all = axis < 0 ? Shape::max_rank : model.dims().rank();
    Integers spread(all - checked_axis(axis, all), 1);
    spread.front() = -1;
    return reshaped(spread);
  }
  return shaped({-1, model.shape(axis + 1) * 0 + 1});
}

Edges edges_of(const Terms& terms) {
  Edges edges(terms.size());
  std::ranges::transform(terms, edges.begin(), &Term::edge);
  return edges;
}

Term emit(std::any op, const Terms& inputs) { return emit(std::move(op), inputs, 1).front(); }

Terms emit(std::any op, const Terms& inputs, std::size_t count) {
  return emit(Op(std::move(op)), inputs, count);
}

Terms emit(Op op, const Terms& inputs, std::size_t count) {
  Pen& pen = inputs.front().pen();
  return pen(pen.add(std::move(op), edges_of(inputs), count));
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
Term concat(std::int64_t axis, const Terms& parts) { return emit(ops::Concat{axis}, parts); }
Term matmul(Term a, Term b) { return emit(ops::MatMul{}, {a, b}); }

}  // namespace troupe::ir
