#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/ir/attention_ops.hpp"
#include "graph/ir/control.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/derived_constants.hpp"
#include "graph/ir/target.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/passes.hpp"
#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/indexing.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::ir {
namespace {

bool is_dense_tensor(const Type& type) {
  return type.kind == Value::Kind::tensor && !type.optional;
}

bool is_half_tensor(const Type& type) {
  return is_dense_tensor(type) && dtypes::halves.contains(type.dtype);
}

/// A lone operator between inputs and outputs needs no pass, since its kernel widens what it reads.
bool has_halves_to_widen(const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const Edge* input) {
    return input != nullptr && is_half_tensor(input->type) &&
           (input->constant || input->producer != nullptr || !node.op.bodies().empty() ||
            node.op.def().is_deferred());
  });
}

const Edge* before_cast(const Edge* edge) {
  const Node* const producer = edge->producer;
  return producer != nullptr && producer->op.is<ops::Cast>() ? producer->inputs[0] : edge;
}

/// In which dtype the 16-bit tensors enter and leave a graph.
enum class Ports : bool { as_written, widened };

/// The float32 form of each constant, which a graph and its bodies share.
using WidenedConstants = std::unordered_map<ConstantPtr, ConstantPtr>;

class Widener {
 public:
  Widener(const Graph& source, WidenedConstants& constants, const Target* target)
      : source_(source),
        constants_(constants),
        target_(target),
        built_(source),
        converted_(source.edges.size()) {
    for (const Terminal& output : source.outputs) results_.insert(before_cast(output.edge));
  }

  Graph run(Ports ports) && {
    for (Terminal& input : built_.graph().inputs) {
      if (ports == Ports::widened && is_half_tensor(input.port.type))
        input.port.type.dtype = input.edge->type.dtype = DType::float32;
    }
    for (const Node& node : source_.nodes) add(node);
    Graph graph = std::move(built_).finish(in_form(results_of(source_), ports));
    for (Terminal& output : graph.outputs) {
      if (ports == Ports::widened && is_half_tensor(output.port.type))
        output.port.type.dtype = DType::float32;
    }
    return graph;
  }

 private:
  void add(const Node& node) {
    if (node.op.is<ops::Loop, ops::If>()) return add_control_flow(node);
    if (node.op.traits().reads_only_shape) {
      built_.copy(node);
    } else if (node.op.is<ops::Cast, ops::CastLike>()) {
      add_cast(node);
    } else if (node.op.is<ops::GroupQueryAttention>() && target_ == nullptr) {
      Edges inputs;
      for (const Edge* const input : node.inputs) {
        const bool is_cache = inputs.size() == ops::GroupQueryAttention::past_key ||
                              inputs.size() == ops::GroupQueryAttention::past_value;
        inputs.push_back(is_cache ? as_written(input) : widened(input));
      }
      built_.copy(node, node.op, std::move(inputs));
    } else {
      built_.copy(node, node.op, in_form(node.inputs, form_for(node)));
    }
  }

  /// A Cast rounds to the dtype that the file names, and prints the number that the file means.
  void add_cast(const Node& node) {
    const DType to = node.outputs[0]->type.dtype;
    Edge* const x = to == DType::string ? as_written(node.inputs[0]) : built_[node.inputs[0]];
    if (node.op.is<ops::Cast>()) {
      built_.copy(node, node.op, {x});
      return;
    }
    const auto& like = node.op.as<ops::CastLike>();
    built_.copy(node, Op(ops::Cast{to, like.saturate, like.round_mode}).with_options_of(node.op),
                {x});
  }

  void add_control_flow(const Node& node) {
    // An optional keeps its dtype, and so must a tensor that a body puts in its place.
    const bool has_optional = node.any_value([](const Edge& edge) {
      return edge.type.optional && dtypes::halves.contains(edge.type.dtype);
    });
    const Ports ports = has_optional || target_ != nullptr ? Ports::as_written : Ports::widened;
    const auto widen = [&](const Graph& body) {
      return Widener(body, constants_, target_).run(ports);
    };
    built_.copy(node, node.op.map_bodies(widen), in_form(node.inputs, ports));
  }

  /// A cache stays in 16 bits, so that a token reads the same keys in this step as in later ones.
  bool extends_cache(const Node& node) const {
    if (!node.op.is<ops::Concat, ops::TensorScatter>()) return false;
    const Edge* const past = before_cast(node.inputs[0]);
    return past->producer == nullptr && !past->constant && results_.contains(node.outputs[0]);
  }

  /// On an accelerator: a formula or a reduction that needs float32, or that reads one which did.
  bool needs_range(const Node& node) {
    const Traits& traits = node.op.traits();
    const bool has_one_operand = node.op.def().first_setting == 1 && !traits.moves_elements;
    if ((!traits.elementwise && !has_one_operand) || !target_->supports(node)) return false;
    return target_->halves(node.op.def()) == Halves::never ||
           std::ranges::any_of(node.inputs, [&](const Edge* input) { return is_widened(input); });
  }

  Ports form_for(const Node& node) {
    // The application's code, BitCast and containers see the dtype itself.
    if (node.op.traits().opaque || node.op.is<ops::BitCast>() || !node.op.bodies().empty() ||
        node.any_value([](const Edge& edge) { return !is_dense_tensor(edge.type); })) {
      return Ports::as_written;
    }
    if (extends_cache(node)) return Ports::as_written;
    if (target_ != nullptr) return needs_range(node) ? Ports::widened : Ports::as_written;
    // Moving elements rounds nothing, so a table stays small and only what is picked is widened.
    const bool stays_narrow =
        node.op.traits().moves_elements &&
        std::ranges::none_of(node.inputs, [&](const Edge* input) { return is_widened(input); });
    return stays_narrow ? Ports::as_written : Ports::widened;
  }

  Edges in_form(const Edges& old, Ports form) {
    Edges fresh;
    for (const Edge* const edge : old)
      fresh.push_back(form == Ports::widened ? widened(edge) : as_written(edge));
    return fresh;
  }

  /// Whether its producer now gives it in float32.
  bool is_widened(const Edge* old) {
    return old != nullptr && is_half_tensor(old->type) && built_[old]->type.dtype == DType::float32;
  }

  Edge* as_written(const Edge* old) {
    return is_widened(old) ? converted(old, old->type.dtype) : built_[old];
  }

  Edge* widened(const Edge* old) {
    const bool is_narrow = old != nullptr && is_half_tensor(old->type) && !is_widened(old);
    return is_narrow ? converted(old, DType::float32) : built_[old];
  }

  Edge* converted(const Edge* old, DType dtype) {
    Edge*& known = converted_[old->id];
    if (known != nullptr) return known;
    if (!old->constant) {
      known = built_.derive(ops::Cast{.to = dtype}, {built_[old]},
                            "as " + std::string(to_string(dtype)));
      known->name = old->name;
      return known;
    }
    ConstantPtr& constant = constants_[old->constant];
    if (!constant) constant = cast_lazily(old->constant, dtype);
    return known = built_.graph().add_constant(constant, old->name);
  }

  const Graph& source_;
  WidenedConstants& constants_;
  const Target* target_;
  Copier built_;
  /// By old edge: its value in the dtype that its producer does not give.
  Edges converted_;
  std::unordered_set<const Edge*> results_;
};

}  // namespace

void widen_halves(Graph& graph, const Target* accelerator) {
  const auto widen = [&](Graph& target) {
    WidenedConstants constants;
    target = Widener(target, constants, accelerator).run(Ports::as_written);
  };
  run_pass(graph, "widens 16-bit values", widen, any_node(graph, &has_halves_to_widen));
}

}  // namespace troupe::ir
