// Exporters repeat the heads of keys and values with an Expand between reshapes, and transpose keys
// in up to three steps. Rather than know each spelling, this follows the axes through them.

#include <algorithm>

#include "graph/cpu/passes.hpp"
#include "graph/cpu/sizes.hpp"
#include "graph/decoders/caches.hpp"
#include "graph/ir/attention_ops.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/ops/data/views.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// The axes of keys or values whose heads are repeated.
enum class Role : std::uint8_t { item, head, repeat, position, feature };

/// Which roles each axis of a view merges, outermost first. A role of size 1 is nowhere.
class Layout {
 public:
  using Axes = std::vector<std::vector<Role>>;

  /// `sizes` has one for each role.
  Layout(SizeList sizes, Axes axes)
      : sizes_(std::move(sizes)), axes_(without_ones(std::move(axes))) {}

  bool is(Axes axes) const { return axes_ == without_ones(std::move(axes)); }

  void transpose(const ops::Transpose& op) {
    Axes turned;
    for (const std::int64_t axis : permutation(op, axes_.size())) turned.push_back(axes_[axis]);
    axes_ = std::move(turned);
  }

  /// Fails if a new axis would cut through a role.
  bool reshape(const SizeList& dims) {
    std::vector<Role> roles;
    for (const auto& axis : axes_) roles.insert(roles.end(), axis.begin(), axis.end());
    axes_.clear();
    auto next = roles.begin();
    for (const Size& dim : dims) {
      axes_.emplace_back();
      for (std::optional<Size> rest = dim; rest != Size(); axes_.back().push_back(*next++)) {
        if (!rest || next == roles.end()) return false;
        rest = divided(*rest, size_of(*next));
      }
    }
    return next == roles.end();
  }

 private:
  const Size& size_of(Role role) const { return sizes_[static_cast<std::size_t>(role)]; }
  Axes without_ones(Axes axes) const {
    for (auto& axis : axes) std::erase_if(axis, [&](Role role) { return size_of(role) == Size(); });
    return axes;
  }

  SizeList sizes_;
  Axes axes_;
};

/// Where an operand of attention comes from.
struct Source {
  /// [item, head, position, feature], or with an axis of repeats after the heads.
  Edge* edge;
  bool has_repeats;
  Size heads;
  std::int64_t repeats;
};

/// The size of each role in the result of an Expand that repeats heads.
std::optional<SizeList> repeated_sizes(const Node& expand, Sizes& sizes) {
  const std::optional<SizeList> given = sizes.dims(expand.inputs[0]);
  std::optional<SizeList> wanted = sizes.elements(expand.inputs[1]);
  if (!given || !wanted || given->size() != 5 || wanted->size() != 5 || (*given)[2] != Size() ||
      !(*wanted)[2].is_constant() || (*wanted)[2].factor < 2) {
    return std::nullopt;
  }
  // The result might be longer than was asked, but then the Reshape after it would fail.
  for (std::size_t axis = 0; axis < 5; ++axis) {
    if ((*wanted)[axis] == Size()) (*wanted)[axis] = (*given)[axis];
  }
  return wanted;
}

/// What an Expand of five axes repeats, if that is all that it does.
Edge* unrepeated(const Node& expand, Sizes& sizes) {
  const Node* const unsqueeze = made_by<ops::Unsqueeze, ops::Reshape>(expand.inputs[0]);
  std::optional<SizeList> dims = sizes.dims(expand.outputs[0]);
  if (unsqueeze == nullptr || !dims) return nullptr;
  dims->erase(dims->begin() + 2);
  return sizes.dims(unsqueeze->inputs[0]) == dims ? unsqueeze->inputs[0] : nullptr;
}

std::optional<Source> source_of(Edge* operand, bool is_transposed, Sizes& sizes) {
  using enum Role;
  constexpr std::size_t most_views = 8;
  std::vector<const Node*> views;
  Edge* const narrow = narrow_form(operand);
  Edge* origin = narrow != nullptr ? narrow : operand;
  while (const Node* const view = made_by<ops::Reshape, ops::Transpose>(origin)) {
    if (views.size() == most_views) break;
    origin = views.emplace_back(view)->inputs[0];
  }
  const Node* const expand = made_by<ops::Expand>(origin);
  std::optional<SizeList> roles =
      expand != nullptr ? repeated_sizes(*expand, sizes) : sizes.dims(origin);
  if (!roles || (expand == nullptr && roles->size() != 4)) return std::nullopt;
  if (expand == nullptr) roles->insert(roles->begin() + 2, Size());
  Layout layout(*roles, expand != nullptr
                            ? Layout::Axes{{item}, {head}, {repeat}, {position}, {feature}}
                            : Layout::Axes{{item}, {head}, {position}, {feature}});
  for (const Node* const view : std::views::reverse(views)) {
    if (view->op.is<ops::Transpose>()) {
      layout.transpose(view->op.as<ops::Transpose>());
    } else if (const auto& dims = sizes.dims(view->outputs[0]); !dims || !layout.reshape(*dims)) {
      return std::nullopt;
    }
  }
  if (!layout.is({{item},
                  {head, repeat},
                  {is_transposed ? feature : position},
                  {is_transposed ? position : feature}}))
    return std::nullopt;
  Edge* const plain = expand != nullptr ? unrepeated(*expand, sizes) : origin;
  return Source{plain != nullptr ? plain : origin, plain == nullptr, (*roles)[1],
                (*roles)[2].factor};
}

bool has_rank_4(const Edge* edge) { return edge->type.shape && edge->type.shape->rank() == 4; }

void read_sources(Node& node, Rewriter& rewriter, Sizes& sizes) {
  const bool is_fused = node.op.is<ops::FusedAttention>();
  if (!has_rank_4(node.inputs[0]) || !has_rank_4(node.outputs[0])) return;
  const std::optional<Source> keys = source_of(node.inputs[1], is_fused, sizes);
  const std::optional<Source> values = source_of(node.inputs[2], false, sizes);
  if (!keys || !values || keys->repeats != values->repeats || keys->heads != values->heads) return;
  const std::optional<Size> heads = times(keys->heads, {keys->repeats});
  // A FusedAttention may broadcast one head of queries over several of keys.
  const bool may_broadcast =
      is_fused && heads != sizes.dims(node.inputs[0]).value_or(SizeList(4))[1];
  if (may_broadcast && !(heads && heads->is_constant())) return;

  Pen pen = rewriter.pen();
  Operands inputs = node.inputs;
  if (const Term query = pen(node.inputs[0]); may_broadcast)
    inputs.set(0, query.expanded(query.integers({heads.value_or(Size()).factor, 1, 1})).edge());
  for (std::size_t input = 1; const Source& source : {*keys, *values})
    inputs.set(input++, source.has_repeats ? pen(source.edge).picked(2, 0).edge() : source.edge);
  if (!is_fused) return rewriter.replace(node.op.as<ops::Attention>(), inputs);
  const auto [scale, nan_as_zero, mask_fills] = node.op.as<ops::FusedAttention>();
  rewriter.replace(
      ops::Attention{.scale = scale, .nan_as_zero = nan_as_zero, .mask_fills = mask_fills}, inputs);
}

}  // namespace

void attend_in_place(Graph& graph, const Evaluator& evaluate) {
  Sizes sizes(evaluate);
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    sizes.note(node);
    if (node.op.is<ops::Attention, ops::FusedAttention>()) read_sources(node, rewriter, sizes);
  });
}

}  // namespace troupe::ir
