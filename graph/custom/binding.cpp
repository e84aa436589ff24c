#include "graph/custom/binding.hpp"

#include "graph/ir/copier.hpp"
#include "graph/ir/describe.hpp"
#include "graph/ir/target.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

bool is_stateful(const Node& node) {
  return node.op.is<ops::CustomNode>() && node.op.as<ops::CustomNode>().is_in_model() &&
         node.op.as<ops::CustomNode>().definition->is_stateful();
}

class Binder {
 public:
  explicit Binder(Device device) : device_(device) {}

  void bind_all(Graph& graph) {
    for (Node& node : graph.nodes) {
      try {
        if (is_stateful(node)) bind(node);
      } catch (...) {
        throw NodeLabel(graph, node).explain(current_error());
      }
    }
    rewrite_bodies(graph, [&](Graph& body) { bind_all(body); });
  }

  std::vector<std::shared_ptr<ModelState>> states;
  std::vector<BoundGraph::StatefulNode> nodes;

 private:
  void bind(Node& node) {
    check_states(node);
    auto custom = node.op.as<ops::CustomNode>();
    const Device device = runs_on_accelerator(node) ? device_ : Device();
    custom.instance = std::make_shared<CustomInstance>();
    for (std::size_t index = custom.argument_count(); index < custom.first_output(); ++index) {
      custom.instance->states.push_back(state_for(node, index, device));
    }
    BoundGraph::ObjectFactory create = [] { return nullptr; };
    if (!custom.is_backward() && !custom.has_fresh_objects) {
      std::vector<Type> types;
      for (const Edge* const input : node.inputs) types.push_back(input->type);
      create = [definition = custom.definition, device, types] {
        return create_object(definition->properties, device, types);
      };
    }
    custom.instance->object = create();
    nodes.push_back({custom.instance, std::move(create)});
    node.op = custom_op(std::move(custom)).with_options_of(node.op);
  }

  std::shared_ptr<ModelState> state_for(const Node& node, std::size_t input, Device device) {
    const Edge& edge = *node.inputs[input];
    const std::string_view operand = node.op.def().input(input).name;
    std::shared_ptr<ModelState>& state = known_[edge.constant.get()];
    if (!state) {
      const std::string name =
          edge.name.empty() ? fmt::format("{}_{}", node.name, operand) : edge.name;
      state = states.emplace_back(
          std::make_shared<ModelState>(ModelState{name, edge.constant, device}));
    }
    require(state->device == device, "it shares its state {} with a node on {}", in_quotes(operand),
            to_string(state->device));
    return state;
  }

  Device device_;
  std::unordered_map<const Constant*, std::shared_ptr<ModelState>> known_;
};

}  // namespace

bool has_stateful_node(const Graph& graph) { return any_node(graph, &is_stateful); }

std::optional<BoundGraph> bind_custom_nodes(const Graph& graph, Device device) {
  if (!has_stateful_node(graph)) return std::nullopt;
  Graph bound = graph.copy();
  Binder binder(device);
  binder.bind_all(bound);
  return BoundGraph{std::move(bound), std::move(binder.states), std::move(binder.nodes)};
}

CustomStates::CustomStates(const BoundGraph& bound) {
  std::unordered_map<const ModelState*, std::shared_ptr<ModelState>> own;
  for (const auto& state : bound.states) {
    own[state.get()] =
        std::make_shared<ModelState>(ModelState{state->name, state->first, state->device});
  }
  for (const auto& [shared, create] : bound.nodes) {
    Entry& entry = entries_[shared.get()];
    entry.create = create;
    for (const auto& state : shared->states) entry.instance.states.push_back(own.at(state.get()));
  }
}

CustomInstance& CustomStates::in_place_of(const CustomInstance& shared) {
  auto& [instance, create] = entries_.at(&shared);
  if (!instance.object) instance.object = create();
  return instance;
}

bool runs_on_accelerator(const Node& node) {
  const auto stays_on_host = [](const Edge& edge) {
    return edge.type.kind != Value::Kind::object && !can_be_offloaded(edge.type);
  };
  return node.op.as<ops::CustomNode>().properties().runs_on_cuda && !asks_for_cpu(node) &&
         !node.any_value(stays_on_host);
}

std::shared_ptr<CustomOperator> create_object(const CustomProperties& properties, Device device,
                                              const std::vector<Type>& inputs) try {
  if (!properties.create) return nullptr;
  std::shared_ptr<CustomOperator> object = properties.create(device, inputs);
  if (!object) fail(ErrorCode::custom_failed, "its create gave no object");
  return object;
} catch (...) {
  throw application_error();
}

}  // namespace troupe::ir
