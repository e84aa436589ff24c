#include "actors/plan.hpp"

#include <algorithm>
#include <ranges>

#include "kernels/cpu/kernel.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {

class Planner {
 public:
  Planner(Plan& plan, ir::Graph& graph)
      : plan_(plan), graph_(graph), senders_(graph.edges.size()), loaded_(graph.edges.size()) {}

  void run() {
    for (const ir::Terminal& input : graph_.inputs) {
      senders_[input.edge->id] = {&plan_.entry, plan_.input_defaults_.size()};
      plan_.input_numbers_.emplace(input.port.name, plan_.input_defaults_.size());
      plan_.input_defaults_.push_back(input.fallback ? input.fallback->load() : Tensor());
    }
    for (const ir::Node& node : graph_.nodes) add_node(node);

    const std::size_t sink = plan_.nodes.size();
    for (const ir::Terminal& output : graph_.outputs) add_input(plan_.sink, sink, output.edge);
    // The sink must hear from every node, directly or not, before the frame is used again.
    for (PlanNode& node : plan_.nodes) {
      if (node.routes.empty()) connect({&node.routes, signal}, plan_.sink, sink, signal);
      node.unread = mark_moves(node.routes, node.output_count);
    }
    if (plan_.sink.ports.empty()) connect({&plan_.entry, signal}, plan_.sink, sink, signal);
    plan_.unread_inputs = mark_moves(plan_.entry, graph_.inputs.size());
  }

 private:
  struct Sender {
    std::vector<Route>* routes;
    std::size_t output;
  };

  static void connect(Sender sender, Intake& intake, std::size_t receiver, std::size_t input) {
    sender.routes->push_back({sender.output, receiver, intake.ports.size()});
    intake.ports.push_back(input);
  }

  /// Also returns the outputs that no route carries.
  static std::vector<std::size_t> mark_moves(std::vector<Route>& routes, std::size_t output_count) {
    std::vector<bool> sent_later(output_count);
    for (Route& route : std::views::reverse(routes)) {
      if (route.output == signal) continue;
      route.moves = !sent_later[route.output];
      sent_later[route.output] = true;
    }
    std::vector<std::size_t> unread;
    for (std::size_t output = 0; output < output_count; ++output) {
      if (!sent_later[output]) unread.push_back(output);
    }
    return unread;
  }

  void add_input(Intake& intake, std::size_t receiver, ir::Edge* edge, bool absorbed = false) {
    const std::size_t input = intake.constants.size();
    Tensor& constant = intake.constants.emplace_back();
    if (edge == nullptr) return;
    if (!edge->constant) {
      connect(senders_[edge->id], intake, receiver, input);
      return;
    }
    if (!absorbed && !loaded_[edge->id]) loaded_[edge->id] = edge->constant->load();
    constant = absorbed ? outline(edge->type.dtype, edge->constant->shape()) : loaded_[edge->id];
    if (--edge->uses == 0) edge->constant.reset();
  }

  void add_node(const ir::Node& node) {
    const std::size_t number = plan_.nodes.size();
    PlanNode& planned =
        plan_.nodes.emplace_back(PlanNode{node.op, {graph_, node}, node.outputs.size()});
    try {
      cpu::Blueprint blueprint(node, plan_.context);
      planned.kernel = cpu::KernelRegistry::builtin().build(node.op.def(), blueprint);
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        add_input(planned.intake, number, node.inputs[index], blueprint.is_absorbed(index));
      }
    } catch (...) {
      throw planned.label.explain(current_error(), {});
    }
    if (planned.intake.ports.empty())
      connect({&plan_.entry, signal}, planned.intake, number, signal);
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      senders_[node.outputs[index]->id] = {&planned.routes, index};
    }
  }

  Plan& plan_;
  ir::Graph& graph_;
  /// Both by edge.
  std::vector<Sender> senders_;
  std::vector<Tensor> loaded_;
};

Plan::Plan(ir::Graph graph, const cpu::Context& device)
    : context(device),
      inputs(ir::input_ports(graph)),
      outputs(ir::output_ports(graph)),
      description(ir::describe_nodes(graph)) {
  Planner(*this, graph).run();
}

std::vector<Value> Plan::arrange(Inputs given) const {
  std::vector<Value> values(inputs.size());
  std::vector<bool> present(inputs.size());
  for (auto& [name, value] : given) {
    const auto found = input_numbers_.find(name);
    if (found == input_numbers_.end()) {
      const auto show = [](const Port& port) {
        return in_quotes(port.name) + " " + to_string(port);
      };
      fail(ErrorCode::invalid_argument, "there is no input {}; the model takes {}", in_quotes(name),
           inputs.empty() ? "none" : comma_separated(inputs, show));
    }
    if (present[found->second])
      fail(ErrorCode::invalid_argument, "input {} is given twice", in_quotes(name));
    present[found->second] = true;
    values[found->second] = std::move(value);
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (!present[index]) values[index] = input_defaults_[index];
    const Type type = Type::of(values[index]);
    ir::check_argument(inputs[index], &type);
  }
  return values;
}

}  // namespace troupe::actors
