#include "graph/training/batch_splitter.hpp"

#include <algorithm>

#include "graph/batching/item_tracer.hpp"
#include "graph/builder/weights.hpp"
#include "graph/training/training_mode.hpp"
#include "graph/training/whole_batch.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// The axes along which an input could be cut.
std::vector<std::size_t> open_axes(const Type& type) {
  std::vector<std::size_t> axes;
  if (type.optional || (type.kind != Value::Kind::tensor && !is_sparse(type.kind))) return axes;
  const Shape shape = type.shape.value_or(Shape());
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == dynamic && (axis == 0 || !is_sparse(type.kind))) axes.push_back(axis);
  }
  return axes;
}

void check_declared_axes(const std::vector<Port>& inputs, const TrainOptions& options) {
  std::vector<std::string> names;
  for (const Port& input : inputs) names.push_back(input.name);
  for (const auto& [name, axis] : options.batch_axes) {
    const auto input = std::ranges::find(inputs, name, &Port::name);
    require(input != inputs.end(), "batch_axes names {}, which is no input{}", in_quotes(name),
            suggestion(name, names));
    require(!axis || std::ranges::count(open_axes(input->type), *axis) > 0,
            "input {} is {}, so workers cannot share it along axis {}", in_quotes(name),
            to_string(*input), axis.value_or(0));
  }
}

/// An input that is not declared is cut along its open dimension of this number, or its last.
std::vector<std::optional<std::size_t>> batch_axes(const std::vector<Port>& inputs,
                                                   const TrainOptions& options,
                                                   std::size_t choice) {
  std::vector<std::optional<std::size_t>> axes;
  for (const Port& input : inputs) {
    const auto declared = options.batch_axes.find(input.name);
    const std::vector<std::size_t> open = open_axes(input.type);
    axes.push_back(declared != options.batch_axes.end() ? declared->second
                   : open.empty() ? std::nullopt
                                  : std::optional(open[std::min(choice, open.size() - 1)]));
  }
  return axes;
}

/// An input for one example, beside the same for the batch.
Pairing paired(Type type, std::optional<std::size_t> axis) {
  // The examples of a sparse tensor lie as those of a dense one do.
  if (is_sparse(type.kind)) type.kind = Value::Kind::tensor;
  if (!axis) return {{type}, {type}};
  Shape one = type.shape.value_or(Shape());
  one[*axis] = 1;
  return {{{type.dtype, one}}, {type}, Stacking{*axis}};
}

/// Corrects a tracer's findings for the nodes that act otherwise in training, or on workers.
class TrainingRules {
 public:
  TrainingRules(std::int64_t rows, const BatchSplitter::Constants& variables)
      : rows_(rows), variables_(variables) {}

  void amend(const Graph& graph, const Node& node, const Pairings& inputs, Pairings& outputs) {
    if (uses_batch_statistics(node)) return amend_batch_norm(node, inputs, outputs, graph.is_body);
    if (node.op.is<ops::Dropout>()) return amend_dropout(node, inputs[0], graph.is_body);
    if (node.op.traits().effectful && !node.op.traits().opaque) {
      return amend_draw(node, inputs, outputs);
    }
    // Workers can exchange a value only once in a step.
    if (graph.is_body || outputs.empty() || !outputs[0].obstacle) return;
    if (is_sum_over_examples(node, inputs, outputs[0]) || is_count_of_examples(node, inputs)) {
      note(node, inputs[0].stacking.value_or(Stacking()).axis);
      outputs[0] = {{outputs[0].batch.type}, {outputs[0].batch.type}};
    }
  }

  CrossingNodes crossings;
  /// One that matters even if no output depends on its node.
  std::optional<Obstacle> obstacle;

 private:
  bool uses_batch_statistics(const Node& node) const {
    const auto varies = [&](const ConstantPtr& each) { return variables_.contains(each.get()); };
    const std::vector<ConstantPtr> statistics = statistics_of(node);
    return node.op.is<ops::BatchNormalization>() &&
           (node.op.as<ops::BatchNormalization>().training_mode ||
            (!statistics.empty() && std::ranges::all_of(statistics, varies)));
  }

  void note(const Node& node, std::size_t axis) {
    if (crossings.emplace(&node, axis).first->second != axis)
      refuse(node, "sees the examples on several axes");
  }
  void refuse(const Node& node, std::string_view fault) {
    if (!obstacle) obstacle = {&node, fault};
  }

  void amend_batch_norm(const Node& node, const Pairings& inputs, Pairings& outputs,
                        bool is_in_body) {
    const Pairing& x = inputs[0];
    if (is_in_body) return refuse(node, "needs the whole batch inside a loop or a branch");
    if (x.obstacle) return refuse(*x.obstacle->node, x.obstacle->fault);
    if (!std::ranges::all_of(std::span(inputs).subspan(1), &Pairing::is_shared) ||
        (x.stacking && x.stacking->axis == 1)) {
      return refuse(node, "has the examples for its channels");
    }
    if (x.stacking) note(node, x.stacking->axis);
    for (Pairing& output : outputs) output = {{output.batch.type}, {output.batch.type}};
    outputs[0] = {{x.alone.type}, {x.batch.type}, x.stacking};
  }

  /// What it drops follows from positions in the whole batch, which it must be able to tell.
  void amend_dropout(const Node& node, const Pairing& x, bool is_in_body) {
    if (x.obstacle || (x.is_shared() && !is_in_body)) return;
    if (!x.stacking) return refuse(node, "may see one example at a time");
    const auto [axis, run] = *x.stacking;
    if (run != Stacking::any_run && run != x.alone.type.shape.value_or(Shape())[axis]) {
      return refuse(node, "sees the examples interleaved");
    }
    note(node, axis);
  }

  void amend_draw(const Node& node, const Pairings& inputs, Pairings& outputs) {
    const bool is_unseeded = (node.op.is<ops::RandomNormalLike>() &&
                              node.op.as<ops::RandomNormalLike>().seed == ops::no_seed) ||
                             (node.op.is<ops::RandomUniformLike>() &&
                              node.op.as<ops::RandomUniformLike>().seed == ops::no_seed);
    if (!is_unseeded || !inputs[0].stacking)
      return refuse(node, "would act otherwise on each worker");
    outputs[0].stacking = inputs[0].stacking;
    outputs[0].obstacle.reset();
  }

  static bool is_sum_over_examples(const Node& node, const Pairings& inputs,
                                   const Pairing& output) {
    return WholeBatch::can_reduce(node) && inputs[0].stacking &&
           (inputs.size() == 1 || inputs[1].is_shared()) && output.has_fixed_shapes() &&
           output.alone.type == output.batch.type;
  }

  bool is_count_of_examples(const Node& node, const Pairings& inputs) const {
    if (!node.op.is<ops::Cast>() || !is_floating(node.outputs[0]->type.dtype)) return false;
    const Pairing& x = inputs[0];
    return x.is_known() && std::ranges::equal(to_doubles(x.alone.value), to_doubles(x.batch.value),
                                              [&](double one, double all) {
                                                return one * static_cast<double>(rows_) == all;
                                              });
  }

  const std::int64_t rows_;
  const BatchSplitter::Constants& variables_;
};

}  // namespace

BatchSplitter::BatchSplitter(const Graph& written, const Constants& variables,
                             const TrainOptions& options, Evaluator evaluate)
    : evaluate_(std::move(evaluate)), trusts_custom_operators_(!options.batch_axes.empty()) {
  Replacements replacements;
  for (const Constant* const variable : variables) {
    const auto zeros = [dtype = variable->dtype(), shape = variable->shape()] {
      return Tensor::zeros(dtype, shape);
    };
    replacements[variable] =
        std::make_shared<Constant>(variable->dtype(), variable->shape(), zeros);
    blanks_.insert(replacements[variable].get());
  }
  graph_ = with_constants(written, replacements);
  for (const Terminal& input : graph_.inputs) {
    if (!blanks_.contains(input.fallback.get())) batch_.push_back(input.port);
  }

  check_declared_axes(batch_, options);
  const Axes first_axes = batch_axes(batch_, options, 0);
  require(std::ranges::any_of(first_axes, [](const auto& axis) { return axis.has_value(); }),
          "workers share a batch along its open dimension, but no input has one");
  plan_ = plan_typical(first_axes, options.compile.samples);
  // The inputs may be time-major.
  if (const Axes others = batch_axes(batch_, options, 1);
      !obstacle().empty() && others != first_axes) {
    Plan other = plan_typical(others, options.compile.samples);
    if (other.cut.obstacle.empty()) plan_ = std::move(other);
  }
  if (obstacle().empty()) translate(written, graph_);
  if (!obstacle().empty()) written_crossings_.clear();
}

BatchSplitter::Plan BatchSplitter::plan_typical(const Axes& axes, const Inputs& samples) const {
  constexpr std::int64_t typical_rows = 3;
  constexpr std::int64_t typical_length = 32;
  std::vector<Type> types;
  for (const Port& input : batch_) {
    const std::optional<std::size_t>& batch_axis = axes[types.size()];
    Type& type = types.emplace_back(
        samples.contains(input.name) ? Type::of(samples.value(input.name)) : input.type);
    if (!type.shape) continue;
    for (std::size_t axis = 0; axis < type.shape->rank(); ++axis) {
      std::int64_t& length = (*type.shape)[axis];
      length = axis == batch_axis ? typical_rows : length == dynamic ? typical_length : length;
    }
  }
  return trace(axes, types);
}

Pairings BatchSplitter::paired_inputs(const Axes& axes, std::span<const Type> batch) const {
  Pairings inputs;
  for (std::size_t index = 0; const Terminal& input : graph_.inputs) {
    if (blanks_.contains(input.fallback.get())) {
      inputs.push_back(paired({input.fallback->dtype(), input.fallback->shape()}, std::nullopt));
    } else {
      inputs.push_back(paired(batch[index], axes[index]));
      ++index;
    }
  }
  return inputs;
}

BatchSplitter::Plan BatchSplitter::trace(const Axes& axes, std::span<const Type> batch) const {
  Cut cut{.axes = axes};
  for (std::size_t input = 0; input < axes.size(); ++input) {
    const std::optional<std::size_t>& axis = axes[input];
    if (!axis) continue;
    const std::int64_t rows = batch[input].shape.value_or(Shape())[*axis];
    if (rows == 0) return {};
    if (cut.rows != 0 && rows != cut.rows) {
      return {{fmt::format("input {} has {} examples along axis {}, but an earlier one has {}",
                           in_quotes(batch_[input].name), rows, *axis, cut.rows)}};
    }
    cut.rows = rows;
  }
  if (cut.rows < 2) return {};

  TrainingRules rules(cut.rows, blanks_);
  ItemTracer tracer(cut.rows, evaluate_);
  tracer.amend = std::bind_front(&TrainingRules::amend, &rules);
  const Pairings outputs = tracer.walk(graph_, paired_inputs(axes, batch));
  if (rules.obstacle) return {{to_string(*rules.obstacle)}};
  for (const Pairing& output : outputs) {
    if (output.obstacle) return {{to_string(*output.obstacle)}};
    std::optional<Stacking>& stacking = cut.outputs.emplace_back(output.stacking);
    if (stacking && stacking->run == Stacking::any_run) {
      stacking->run = output.alone.type.shape.value_or(Shape())[stacking->axis];
    }
  }
  if (tracer.is_assumed && !trusts_custom_operators_) {
    return {{"a custom operator may mix the examples"}};
  }
  return {std::move(cut), std::move(rules.crossings)};
}

void BatchSplitter::translate(const Graph& written, const Graph& copy) {
  auto twin = copy.nodes.begin();
  for (const Node& node : written.nodes) {
    // Two nodes may have one body, of which the copy has two.
    if (const auto found = plan_.crossings.find(&*twin);
        found != plan_.crossings.end() &&
        written_crossings_.emplace(&node, found->second).first->second != found->second) {
      plan_.cut = {to_string(Obstacle{&node, "sees the examples on several axes"})};
    }
    for (std::size_t body = 0; body < node.op.bodies().size(); ++body) {
      translate(*node.op.bodies()[body], *twin->op.bodies()[body]);
    }
    ++twin;
  }
}

Cut BatchSplitter::cut(std::span<const Type> batch) const {
  if (!obstacle().empty()) return plan_.cut;
  Plan plan = trace(plan_.cut.axes, batch);
  if (plan.cut.rows > 0 && plan.crossings != plan_.crossings) {
    return {"the examples lie otherwise than they do for the shapes that were planned for"};
  }
  return std::move(plan.cut);
}

}  // namespace troupe::ir
