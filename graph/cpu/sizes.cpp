#include "graph/cpu/sizes.hpp"

#include <algorithm>
#include <numeric>

#include "graph/ir/attention_ops.hpp"
#include "graph/ir/dims.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/ops/data/views.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

bool is_short_list(const Type& type) {
  return (type.dtype == DType::int64 || type.dtype == DType::boolean) &&
         type.kind == Value::Kind::tensor && !type.optional && type.shape &&
         type.shape->rank() <= 1 && type.shape->is_static() &&
         std::cmp_less_equal(type.shape->element_count(), Shape::max_rank);
}

bool is_size(const Size& size) { return size.factor >= 0; }

std::optional<Size> count_of(const SizeList& dims) {
  std::optional<Size> count = Size();
  for (const Size& dim : dims) count = count ? times(*count, dim) : count;
  return count;
}

}  // namespace

std::optional<Size> times(const Size& a, const Size& b) {
  Size product;
  if (__builtin_mul_overflow(a.factor, b.factor, &product.factor) ||
      a.symbols.size() + b.symbols.size() > Shape::max_rank) {
    return std::nullopt;
  }
  if (product.factor != 0)
    std::ranges::merge(a.symbols, b.symbols, std::back_inserter(product.symbols));
  return product;
}

std::optional<Size> divided(const Size& a, const Size& b) {
  if (b.factor <= 0 || a.factor % b.factor != 0 || !std::ranges::includes(a.symbols, b.symbols))
    return std::nullopt;
  Size quotient{a.factor / b.factor};
  std::ranges::set_difference(a.symbols, b.symbols, std::back_inserter(quotient.symbols));
  return quotient;
}

void Sizes::note(const Node& node) {
  if (node.outputs.empty() || !node.op.bodies().empty()) return;
  const Edge* const output = node.outputs[0];
  if (is_short_list(output->type)) {
    if (auto known = elements_after(node)) elements_[output] = std::move(*known);
  }
  std::optional<SizeList> found = dims_after(node);
  const std::optional<Shape>& declared = output->type.shape;
  if (!found || !declared || found->size() != declared->rank()) return;
  for (std::size_t axis = 0; axis < found->size(); ++axis) {
    if ((*declared)[axis] != dynamic) (*found)[axis] = {(*declared)[axis]};
  }
  dims_[output] = std::move(found);
}

const std::optional<SizeList>& Sizes::dims(const Edge* edge) {
  const auto [place, is_new] = dims_.try_emplace(edge);
  if (is_new && edge->type.kind == Value::Kind::tensor && !edge->type.optional &&
      edge->type.shape) {
    SizeList& list = place->second.emplace();
    for (const std::int64_t dim : *edge->type.shape)
      list.push_back(dim == dynamic ? unknown() : Size{dim});
  }
  return place->second;
}

std::optional<SizeList> Sizes::elements(const Edge* edge) const {
  if (const auto known = elements_.find(edge); known != elements_.end()) return known->second;
  if (!edge->constant || !is_short_list(edge->type)) return std::nullopt;
  SizeList list;
  for (const std::int64_t value : to_integers(edge->constant->load())) list.push_back({value});
  return list;
}

Size Sizes::outcome(char operation, const Size& a, const Size& b) {
  const auto [place, is_new] = outcomes_.try_emplace({operation, std::min(a, b), std::max(a, b)});
  if (is_new) place->second = unknown();
  return place->second;
}

std::optional<SizeList> Sizes::broadcast_dims(const SizeList& a, const SizeList& b) {
  if (a.size() < b.size()) return broadcast_dims(b, a);
  SizeList both = a;
  for (auto own = both.end() - std::ssize(b); const Size& other : b) {
    if (!is_size(other)) return std::nullopt;
    if (*own == Size() || (other.is_constant() && other != Size())) {
      *own = other;
    } else if (*own != other && !own->is_constant() && !other.is_constant()) {
      *own = outcome('b', *own, other);
    }
    ++own;
  }
  return both;
}

std::optional<SizeList> Sizes::reshaped_dims(const Node& node, const SizeList& data) {
  std::optional<SizeList> list = elements(node.inputs[1]);
  const std::optional<Size> count = count_of(data);
  if (!list || !count) return std::nullopt;
  const bool copies_zeros = !node.op.as<ops::Reshape>().allowzero;
  Size* rest = nullptr;
  for (std::size_t axis = 0; axis < list->size(); ++axis) {
    Size& dim = (*list)[axis];
    if (dim == Size{-1}) {
      dim = {};
      rest = &dim;
    } else if (copies_zeros && dim == Size{0} && axis < data.size()) {
      dim = data[axis];
    } else if (!is_size(dim) ||
               (copies_zeros && !std::ranges::includes(count->symbols, dim.symbols))) {
      // If that came to 0, it would stand for another size. One that leaves the data empty too is
      // taken to mean 0.
      dim = unknown();
    }
  }
  if (rest != nullptr) {
    const std::optional<Size> placed = count_of(*list);
    const std::optional<Size> left = placed ? divided(*count, *placed) : placed;
    *rest = left ? *left : unknown();
  }
  return list;
}

std::optional<SizeList> Sizes::dims_after(const Node& node) {
  const Op& op = node.op;
  if (node.input(0) == nullptr) return std::nullopt;
  std::optional<SizeList> list = dims(node.inputs[0]);
  if (!list) return list;
  const auto broadcast_with = [&](const Edge* edge) {
    const std::optional<SizeList>& other = dims(edge);
    list = list && other ? broadcast_dims(*list, *other) : std::nullopt;
  };

  if (op.is<ops::Cast, ops::Softmax, ops::LayerNormalization, ops::RMSNormalization,
            ops::TensorScatter>() ||
      (op.is<ops::Rotary>() && op.as<ops::Rotary>().split == 0)) {
    return list;
  }
  if (op.traits().elementwise) {
    for (const Edge* const input : present(node.inputs)) broadcast_with(input);
    return list;
  }
  if (op.is<ops::Reshape>()) return reshaped_dims(node, *list);
  if (op.is<ops::Expand>()) {
    const std::optional<SizeList> wanted = elements(node.inputs[1]);
    return wanted && std::ranges::all_of(*wanted, is_size) ? broadcast_dims(*list, *wanted)
                                                           : std::nullopt;
  }
  if (op.is<ops::MatMul, ops::FusedMatMul>() && node.inputs[1]->constant &&
      node.inputs[1]->constant->shape().rank() == 2 && !list->empty()) {
    const bool is_turned =
        op.is<ops::FusedMatMul>() && op.as<ops::FusedMatMul>().weights_transposed;
    list->back() = {node.inputs[1]->constant->shape()[is_turned ? 0 : 1]};
    if (node.input(residual_input) != nullptr) broadcast_with(node.inputs[residual_input]);
    return list;
  }
  return op.is<ops::Concat>() ? joined_dims(node, *list) : rearranged_dims(node, *list);
}

std::optional<SizeList> Sizes::rearranged_dims(const Node& node, SizeList list) {
  const auto axes_in = [&](std::size_t input, std::size_t rank) -> std::optional<AxisSet> {
    const Edge* const axes = node.input(input);
    if (axes == nullptr || !axes->constant) return std::nullopt;
    return checked_axes(to_integers(axes->constant->load()), rank);
  };
  if (node.op.is<ops::Transpose>()) {
    SizeList turned;
    for (const std::int64_t axis : permutation(node.op.as<ops::Transpose>(), list.size()))
      turned.push_back(list[axis]);
    return turned;
  }
  if (node.op.is<ops::Unsqueeze>() && node.outputs[0]->type.shape) {
    const std::size_t rank = node.outputs[0]->type.shape.value_or(Shape()).rank();
    const std::optional<AxisSet> added = axes_in(1, rank);
    if (!added) return std::nullopt;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if ((*added)[axis]) list.insert(list.begin() + static_cast<std::ptrdiff_t>(axis), Size());
    }
    return list;
  }
  if (!node.op.is<ops::Slice>()) return std::nullopt;
  const std::optional<AxisSet> sliced = axes_in(3, list.size());
  for (std::size_t axis = 0; axis < list.size(); ++axis) {
    if (!sliced || (*sliced)[axis]) list[axis] = unknown();
  }
  return list;
}

std::optional<SizeList> Sizes::joined_dims(const Node& node, SizeList list) {
  const std::size_t joined = checked_axis(node.op.as<ops::Concat>().axis, list.size());
  for (const Edge* const part : std::span(node.inputs).subspan(1)) {
    const std::optional<SizeList>& other = dims(part);
    if (!other || other->size() != list.size()) return std::nullopt;
    // The other axes are equal, and later parts are usually the better known.
    const Size length =
        combined(Op(ops::Add{}), list[joined], (*other)[joined]).value_or(unknown());
    for (std::size_t axis = 0; axis < list.size(); ++axis) {
      if (!list[axis].is_constant()) list[axis] = (*other)[axis];
    }
    list[joined] = length;
  }
  return list;
}

std::optional<Size> Sizes::combined(const Op& op, const Size& a, const Size& b) {
  const bool are_constant = a.is_constant() && b.is_constant();
  if (op.is<ops::Mul>()) return times(a, b);
  if (op.is<ops::Div>()) return b.is_constant() ? divided(a, b) : std::nullopt;
  if (op.is<ops::Equal>()) {
    if (a == b || are_constant) return Size{a == b ? 1 : 0};
    // No size is negative.
    const bool differ = (a.is_constant() && !is_size(a) && is_size(b)) ||
                        (b.is_constant() && !is_size(b) && is_size(a));
    return differ ? std::optional(Size{0}) : std::nullopt;
  }
  if (Size sum; are_constant)
    return __builtin_add_overflow(a.factor, b.factor, &sum.factor) ? std::nullopt
                                                                   : std::optional(sum);
  return is_size(a) && is_size(b) ? std::optional(outcome('+', a, b)) : std::nullopt;
}

std::optional<SizeList> Sizes::elements_after(const Node& node) {
  const Op& op = node.op;
  if (op.is<ops::Shape>()) {
    const std::optional<SizeList>& all = dims(node.inputs[0]);
    if (!all) return std::nullopt;
    SizeList reported;
    for (const std::int64_t axis :
         reported_dims(op.as<ops::Shape>(), Shape(axes_in_order(all->size()))))
      reported.push_back((*all)[axis]);
    return reported;
  }
  if (op.is<ops::Gather, ops::Slice, ops::Concat, ops::Reshape, ops::Squeeze, ops::Unsqueeze,
            ops::Where>())
    return moved_elements(node);
  if (!op.is<ops::Add, ops::Mul, ops::Div, ops::Equal>()) return std::nullopt;
  const std::optional<SizeList> a = elements(node.inputs[0]);
  const std::optional<SizeList> b = elements(node.inputs[1]);
  if (!a || !b || a->empty() || b->empty()) return std::nullopt;
  SizeList results;
  for (std::size_t index = 0; index < std::max(a->size(), b->size()); ++index) {
    const std::optional<Size> result =
        combined(op, (*a)[index % a->size()], (*b)[index % b->size()]);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

/// Runs the operator on the numbers of the elements, to see where each goes.
std::optional<SizeList> Sizes::moved_elements(const Node& node) const try {
  if (node.outputs[0]->type.dtype != DType::int64) return std::nullopt;
  SizeList all;
  std::vector<Tensor> operands;
  for (const Edge* const input : node.inputs) {
    const bool is_moved = node.op.is<ops::Concat>() || operands.empty() != node.op.is<ops::Where>();
    if (!is_moved) {
      if (input != nullptr && !(input->constant && input->constant->resident()))
        return std::nullopt;
      operands.push_back(input != nullptr ? input->constant->resident() : Tensor());
      continue;
    }
    const std::optional<SizeList> own = elements(input);
    if (!own) return std::nullopt;
    Integers numbers(own->size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(all));
    operands.push_back(Tensor::of<std::int64_t>(input->type.shape.value_or(Shape()), numbers));
    all.insert(all.end(), own->begin(), own->end());
  }
  SizeList moved;
  for (const std::int64_t number : to_integers(evaluate_(node.op, operands, 1).front()))
    moved.push_back(all[number]);
  return moved;
} catch (const Error&) {
  // It is left to fail in the request, where the error has context.
  return std::nullopt;
}

}  // namespace troupe::ir
