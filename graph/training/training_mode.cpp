#include "graph/training/training_mode.hpp"

#include <algorithm>

#include "graph/custom/node.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "graph/training/whole_batch.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;
using Statistics = std::vector<const Constant*>;

/// Writes one graph or body.
class TrainingScope {
 public:
  TrainingScope(Graph& graph, const TrainingValues& values)
      : values_(values),
        // The sums of the gradients have the first tags.
        whole_batch_(std::ssize(values.variables)),
        pen_{graph},
        copier_(Pen{graph}),
        key_(values.key) {}
  TrainingScope(Body& body, TrainingScope& outer)
      : values_(outer.values_), outer_(&outer), body_(&body), pen_{body.graph()}, copier_(body) {}

  Edges write(const Graph& written, const Edges& arguments) {
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      copier_.bind(written.inputs[index].edge, arguments[index]);
    }
    for (const Node& node : written.nodes) add(node);
    return read(results_of(written));
  }

  /// What a variable is at this point.
  Edge* current(const Constant* variable) {
    if (const auto found = updated_.find(variable); found != updated_.end()) return found->second;
    return outer_ != nullptr ? body_->capture(outer_->current(variable))
                             : values_.variables.at(variable);
  }

 private:
  bool is_variable(const Edge* edge) const {
    return edge != nullptr && values_.variables.contains(edge->constant.get());
  }
  Edge* read(const Edge* old) {
    return is_variable(old) ? current(old->constant.get()) : copier_[old];
  }
  Edges read(const Edges& old) {
    Edges fresh;
    for (const Edge* const edge : old) fresh.push_back(read(edge));
    return fresh;
  }
  Edge* from_top(Edge* edge) {
    return outer_ != nullptr ? body_->capture(outer_->from_top(edge)) : edge;
  }

  ShareOfBatch share() {
    const auto member = [&](std::size_t index) { return pen_(from_top(values_.share[index])); };
    return {member(0), member(1), member(2), member(3)};
  }

  /// Another key, for each number.
  static Term mixed(Term key, Term number) {
    constexpr std::int64_t odd = 0x2545F4914F6CDD1D;
    return key * key.pen().constant(Tensor::scalar(odd)) + number;
  }
  Term mixed(Term key, std::int64_t number) {
    return mixed(key, pen_.constant(Tensor::scalar(number)));
  }

  /// It differs for each iteration of each loop around here.
  Term key() {
    if (key_ == nullptr) {
      Term key = mixed(pen_(body_->capture(outer_->key().edge())), ++outer_->draws_);
      if (!body_->parameters().empty()) key = mixed(key, pen_(body_->parameters().front()));
      key_ = key.edge();
    }
    return pen_(key_);
  }

  Edges add_like(const Node& node, Op op, std::size_t outputs) {
    return pen_.add(std::move(op).with_options_of(node.op), read(node.inputs), outputs);
  }

  void add(const Node& node) {
    pen_.name = node.name;
    if (node.op.is<Loop>()) return add_loop(node);
    if (node.op.is<ops::If>()) return add_if(node);
    if (node.op.is<ops::Dropout>()) return add_dropout(node);
    if (node.op.is<ops::BatchNormalization>()) return add_batch_norm(node);
    if (values_.crossings.contains(&node)) {
      return copier_.bind(node,
                          {whole_batch_.reduce(node, pen_(read(node.inputs)), share()).edge()});
    }
    if (node.op.is<ops::CustomNode>() && !node.op.as<ops::CustomNode>().is_training()) {
      auto custom = node.op.as<ops::CustomNode>();
      custom.form = ops::CustomNode::Form::training_in_model;
      const std::size_t outputs = node.outputs.size() + (custom.properties().create ? 1 : 0);
      return copier_.bind(node, add_like(node, custom_op(std::move(custom)), outputs));
    }
    copier_.bind(node, add_like(node, node.op, node.outputs.size()));
  }

  bool updates_statistics(const Node& node) const {
    const std::vector<ConstantPtr> statistics = statistics_of(node);
    return !statistics.empty() && std::ranges::all_of(statistics, [&](const ConstantPtr& each) {
      return values_.variables.contains(each.get());
    });
  }

  void add_batch_norm(const Node& node) {
    auto op = node.op.as<ops::BatchNormalization>();
    const bool updates = updates_statistics(node);
    op.training_mode |= updates;
    const Edges results =
        values_.crossings.contains(&node)
            ? edges_of(whole_batch_.batch_norm(op, pen_(read(node.inputs)), share()))
            : add_like(node, Op(op), std::max<std::size_t>(node.outputs.size(), updates ? 3 : 1));
    copier_.bind(node, results);
    if (!updates) return;
    for (std::size_t index = 0; const ConstantPtr& statistic : statistics_of(node)) {
      updated_[statistic.get()] = emit(ops::StopGradient{}, {pen_(results[++index])}).edge();
    }
  }

  void add_dropout(const Node& node) {
    const Term x = pen_(read(node.inputs[0]));
    if (values_.key == nullptr) {
      return copier_.bind(node, edges_of(emit(ops::Dropout{}, {x}, node.outputs.size())));
    }
    Term ratio = node.input(1) != nullptr ? pen_(read(node.inputs[1])) : x.number(0.5);
    // A constant only says which mode the graph was written for.
    if (const Edge* const mode = node.input(2); mode != nullptr && !mode->constant) {
      ratio = where(pen_(read(mode)), ratio, 0);
    }
    const Term own_key = mixed(mixed(key(), ++draws_), node.op.as<ops::Dropout>().seed.value_or(0));
    const auto crossing = values_.crossings.find(&node);
    const Term mask =
        crossing == values_.crossings.end()
            ? emit(ops::DropoutMask{x.dtype()}, {own_key, own_key.number(0), ratio, x.shape()})
            : WholeBatch::dropout_mask(x, static_cast<std::int64_t>(crossing->second), own_key,
                                       ratio, share());
    copier_.bind(node, edges_of({x * mask, node.outputs.size() > 1 ? mask > 0 : Term()}));
  }

  /// Those that change inside a control-flow node.
  Statistics statistics_in(const Node& node) const {
    Statistics found;
    const auto note = [&](const Node& inner) {
      if (!updates_statistics(inner)) return;
      for (const ConstantPtr& statistic : statistics_of(inner)) {
        if (std::ranges::count(found, statistic.get()) == 0) found.push_back(statistic.get());
      }
    };
    for (const auto& body : node.op.bodies()) for_each_node(*body, note);
    return found;
  }

  /// The node's first results are the new values of `statistics`.
  void finish(const Node& node, ControlNode control, const Statistics& statistics) {
    control.op = std::move(control.op).with_options_of(node.op);
    const Edges results = control.add_to(pen_);
    auto result = results.begin();
    for (const Constant* const statistic : statistics) updated_[statistic] = *result++;
    copier_.bind(node, {result, results.end()});
  }

  void add_loop(const Node& node) {
    const Statistics statistics = statistics_in(node);
    Loop loop = node.op.as<Loop>();
    Edges inputs = read(node.inputs);
    inputs.resize(std::max(inputs.size(), Loop::first_carried_input));
    const Edges captured(inputs.begin() + static_cast<int>(loop.first_captured_input()),
                         inputs.end());
    inputs.resize(loop.first_captured_input());
    for (std::size_t index = 0; index < statistics.size(); ++index) {
      inputs.insert(inputs.begin() + static_cast<int>(Loop::first_carried_input + index),
                    current(statistics[index]));
    }
    loop.carried += statistics.size();

    Body body(pen_.graph, loop, inputs);
    TrainingScope inner(body, *this);
    auto parameter = body.parameters().begin();
    Edges arguments{*parameter++};
    for (const Constant* const statistic : statistics) inner.updated_[statistic] = *parameter++;
    arguments.insert(arguments.end(), parameter, body.parameters().end());
    for (Edge* const edge : captured) arguments.push_back(body.capture(edge));
    inner.fill(*node.op.bodies().front(), arguments, statistics);
    finish(node, std::move(body).to_loop(loop, inputs), statistics);
  }

  void add_if(const Node& node) {
    const Statistics statistics = statistics_in(node);
    const auto branch = [&](std::size_t number) {
      const Graph& written = *node.op.bodies()[number];
      Body body(pen_.graph);
      const auto first =
          node.inputs.begin() + static_cast<int>(first_captured_input(node.op, number));
      const Edges arguments = body.capture(read({first, first + std::ssize(written.inputs)}));
      TrainingScope(body, *this).fill(written, arguments, statistics);
      return body;
    };
    Body then = branch(0);
    Body otherwise = branch(1);
    finish(node, Body::to_if(read(node.inputs[0]), std::move(then), std::move(otherwise)),
           statistics);
  }

  void fill(const Graph& written, const Edges& arguments, const Statistics& statistics) {
    const Edges results = write(written, arguments);
    for (const Constant* const statistic : statistics) body_->add_output(current(statistic));
    body_->add_outputs(results);
  }

  const TrainingValues& values_;
  /// Only the outermost scope exchanges values.
  WholeBatch whole_batch_{0};
  TrainingScope* outer_ = nullptr;
  Body* body_ = nullptr;
  Pen pen_;
  Copier copier_;
  /// Made when it is first needed.
  Edge* key_ = nullptr;
  /// How many keys have been made from that.
  std::int64_t draws_ = 0;
  std::unordered_map<const Constant*, Edge*> updated_;
};

}  // namespace

std::vector<ConstantPtr> statistics_of(const Node& node) {
  if (!node.op.is<ops::BatchNormalization>()) return {};
  std::vector statistics{node.inputs[3]->constant, node.inputs[4]->constant};
  if (!statistics[0] || !statistics[1] || statistics[0] == statistics[1]) statistics.clear();
  return statistics;
}

Edges add_in_training_mode(Graph& target, const Graph& written, const Edges& arguments,
                           TrainingValues& values) {
  TrainingScope scope(target, values);
  Edges results = scope.write(written, arguments);
  for (auto& [constant, edge] : values.variables) edge = scope.current(constant);
  return results;
}

}  // namespace troupe::ir
