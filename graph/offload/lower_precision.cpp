#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "graph/decoders/weight_uses.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/derived_constants.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/offload/offload.hpp"
#include "graph/passes/match.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

constexpr float largest_half = 60000;
constexpr float smallest_half = 6.2e-5F;
constexpr std::size_t mask_input = 3;

/// What the graph and its bodies share.
struct Lowering {
  const Target& target;
  DType halves;
  std::unordered_map<ConstantPtr, ConstantPtr> constants{};
};

/// False for a small constant that 16 bits would spoil, such as an epsilon or a mask's filler.
bool survives_rounding(const Constant& constant) {
  if (constant.shape().element_count() > Constant::most_eager_elements) return true;
  return std::ranges::all_of(to_doubles(constant.load()), [](double value) {
    const double size = std::abs(value);
    return size == 0 || !std::isfinite(size) || (size >= smallest_half && size <= largest_half);
  });
}

/// Whether it is integers, less a zero point but not scaled. A sum of their products overflows 16
/// bits.
bool is_unscaled_codes(const Edge* edge) {
  if (edge->constant) {
    return std::ranges::all_of(to_doubles(edge->constant->load()),
                               [](double value) { return value == std::trunc(value); });
  }
  if (const Node* const product = made_by<ops::Mul>(edge);
      product != nullptr && scalar_of(product->inputs[1]) == 1) {
    edge = product->inputs[0];
  }
  if (const Node* const difference = made_by<ops::Sub>(edge)) edge = difference->inputs[0];
  const Node* const cast = made_by<ops::Cast>(edge);
  return cast != nullptr && is_integer(cast->inputs[0]->type.dtype);
}

class Lowerer {
 public:
  Lowerer(const Graph& source, Lowering& lowering)
      : source_(source), lowering_(lowering), built_(source), converted_(source.edges.size()) {}

  Graph run() && {
    for (const Node& node : source_.nodes) add(node);
    Edges outputs;
    for (const Edge* const result : results_of(source_)) outputs.push_back(as_written(result));
    return std::move(built_).finish(outputs);
  }

 private:
  void add(const Node& node) {
    if (node.op.traits().reads_only_shape) {
      built_.copy(node);
      return;
    }
    const bool in_halves = runs_in_halves(node);
    Edges inputs;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (!in_halves || !is_float_data(node, index)) {
        inputs.push_back(as_written(node.inputs[index]));
      } else if (node.op.is<ops::FusedAttention>() && index == mask_input) {
        inputs.push_back(halved_mask(node.inputs[index]));
      } else {
        inputs.push_back(halved(node.inputs[index]));
      }
    }
    const auto lower = [&](const Graph& body) { return Lowerer(body, lowering_).run(); };
    built_.copy(node, node.op.map_bodies(lower), std::move(inputs));
  }

  static bool is_float_data(const Node& node, std::size_t index) {
    const Edge* const input = node.inputs[index];
    return input != nullptr && index < node.op.def().first_setting &&
           input->type.dtype == DType::float32;
  }

  bool runs_in_halves(const Node& node) {
    if (!has_kernel(node, lowering_.target) || node.op.is<ops::CastLike>()) return false;
    // Its weights have fewer bits as they are.
    if (const auto use = WeightUse::of(node); use && use->matrix.keeps_codes()) return false;
    const Halves policy = lowering_.target.halves(node.op.def());
    if (policy == Halves::never) return false;
    if (policy == Halves::always)
      return !is_unscaled_codes(node.inputs[0]) || !is_unscaled_codes(node.inputs[1]);
    bool follows = false;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (!is_float_data(node, index)) continue;
      const Edge* const input = node.inputs[index];
      if (input->constant ? !survives_rounding(*input->constant) : !is_halved(input)) return false;
      follows |= !input->constant;
    }
    return follows;
  }

  /// Whether its producer now gives it in 16 bits.
  bool is_halved(const Edge* old) { return built_[old]->type.dtype != old->type.dtype; }

  Edge* as_written(const Edge* old) {
    if (old == nullptr || !is_halved(old)) return built_[old];
    Edge*& known = converted_[old->id];
    if (known == nullptr) known = cast(built_[old], DType::float32);
    return known;
  }

  Edge* halved(const Edge* old) {
    if (is_halved(old)) return built_[old];
    Edge*& known = converted_[old->id];
    if (known != nullptr) return known;
    if (!old->constant) return known = cast(built_[old], lowering_.halves);
    ConstantPtr& constant = lowering_.constants[old->constant];
    if (!constant) constant = cast_lazily(old->constant, lowering_.halves);
    return known = built_.graph().add_constant(constant, old->name);
  }

  /// Masks hold the lowest float32, which would round to minus infinity, and so turn a row that is
  /// wholly masked into NaN. Minus infinity itself stays.
  Edge* halved_mask(const Edge* old) {
    Edge*& known = masks_[old];
    if (known != nullptr) return known;
    const auto number = [&](float value) {
      return built_.graph().add_constant(Tensor::scalar(value));
    };
    Edge* const mask = as_written(old);
    Edge* const is_hidden = built_.derive(
        ops::Equal{}, {mask, number(-std::numeric_limits<float>::infinity())}, "is hidden");
    Edge* const bounded = built_.derive(ops::Max{}, {mask, number(-largest_half)}, "bounded");
    return known = cast(built_.derive(ops::Where{}, {is_hidden, mask, bounded}, "kept"),
                        lowering_.halves);
  }

  Edge* cast(Edge* edge, DType dtype) {
    return built_.derive(ops::Cast{.to = dtype}, {edge}, "as " + std::string(to_string(dtype)));
  }

  const Graph& source_;
  Lowering& lowering_;
  Copier built_;
  /// By old edge: its value in the precision that its producer does not give.
  Edges converted_;
  std::unordered_map<const Edge*, Edge*> masks_;
};

}  // namespace

Graph lower_precision(const Graph& graph, const Target& target, DType halves) {
  Lowering lowering{target, halves};
  return Lowerer(graph, lowering).run();
}

}  // namespace troupe::ir
