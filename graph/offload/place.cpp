#include <algorithm>

#include "graph/custom/binding.hpp"
#include "graph/ir/control.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/offload/offload.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

/// Where a value is.
enum class Location : std::uint8_t {
  /// On the host, and it follows from shapes and constants. A kernel's constants are put where it
  /// needs them when the model is planned.
  sizes,
  host,
  device,
  /// Wherever the application has it.
  unknown,
};
using Locations = std::vector<Location>;

bool is_integral(const Edge* edge) {
  return (dtypes::integers | dtypes::boolean).contains(edge->type.dtype);
}

bool is_large_constant(const Edge* edge) {
  return edge->constant && edge->constant->shape().element_count() > Constant::most_eager_elements;
}

bool holds_loop(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.op.is<Loop>(); });
}

/// Places one graph or body. Its functions take edges of the old graph, and give ones of the new.
class Placer {
 public:
  Placer(const Graph& source, const Locations& inputs, const Target& target, bool records)
      : source_(source),
        target_(target),
        records_(records),
        built_(source),
        values_(source.edges.size()) {
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Edge* const input = source.inputs[index].edge;
      values_[input->id].location = inputs[index];
      // Counts and flags mostly steer control flow or give sizes.
      if (inputs[index] == Location::unknown && is_integral(input) &&
          input->type.shape == Shape()) {
        built_.bind(input, on_host(input));
        built_[input]->name = input->name;
        values_[input->id].location = Location::host;
      }
    }
    for (const Node& node : source.nodes) {
      node.op.is<Loop>() ? add_loop(node) : node.op.is<ops::If>() ? add_if(node) : add_kernel(node);
    }
  }

  Location location_of_result(std::size_t index) const {
    return location(source_.outputs[index].edge);
  }

  /// Brings each output where it is wanted. Any after those is a loop's condition.
  Graph finish(const Locations& wanted) && {
    Edges outputs;
    for (const Edge* const result : results_of(source_)) {
      const std::size_t index = outputs.size();
      outputs.push_back(index < wanted.size() ? at(wanted[index], result) : as_condition(result));
    }
    return std::move(built_).finish(outputs);
  }

 private:
  struct Placed {
    Location location = Location::sizes;
    /// What Transfers have made of it.
    Edge* on_host = nullptr;
    Edge* on_device = nullptr;
  };

  Location location(const Edge* old) const { return values_[old->id].location; }
  bool is_on_host(const Edge* old) const { return location(old) <= Location::host; }
  bool is_host_integer(const Edge* old) const {
    return is_on_host(old) && is_integral(old) && !is_large_constant(old);
  }

  Edge* on_host(const Edge* old) {
    if (old == nullptr || is_on_host(old)) return built_[old];
    Edge*& known = values_[old->id].on_host;
    if (known == nullptr) known = built_.derive(ops::Transfer{true}, {built_[old]}, "to host");
    return known;
  }

  Edge* on_device(const Edge* old) {
    if (location(old) == Location::device) return built_[old];
    Edge*& known = values_[old->id].on_device;
    const Placement placement =
        location(old) == Location::sizes ? Placement::accelerator : Placement::host;
    if (known == nullptr)
      known = built_.derive(ops::Transfer{}, {built_[old]}, "to device", placement);
    return known;
  }

  Edge* at(Location wanted, const Edge* old) {
    return wanted == Location::device ? on_device(old) : on_host(old);
  }

  Edge* as_condition(const Edge* old, Placement placement = Placement::accelerator) {
    if (location(old) != Location::device) return on_host(old);
    return built_.derive(ops::Transfer{.to_host = true, .decides = true}, {built_[old]}, "to host",
                         placement);
  }

  /// Where a body gets a value from outside, so that no iteration has to transfer it again.
  Location location_in_body(const Edge* old, bool prefers_device) const {
    if (!can_be_offloaded(old->type)) return Location::host;
    return is_host_integer(old) && !prefers_device ? Location::host : Location::device;
  }
  Location location_of_capture(const Edge* old, bool prefers_device) const {
    return location(old) == Location::sizes ? Location::sizes
                                            : location_in_body(old, prefers_device);
  }

  void add(const Node& old, Op op, Edges inputs, Placement placement, const Locations& outputs) {
    built_.copy(old, std::move(op), std::move(inputs)).placement = placement;
    for (std::size_t index = 0; index < old.outputs.size(); ++index) {
      values_[old.outputs[index]->id].location = outputs[index];
    }
  }

  Placement placement_of(const Node& node) const {
    if (node.op.is<ops::Callback>() || asks_for_cpu(node)) return Placement::host;
    if (node.op.is<ops::CustomNode>()) {
      return runs_on_accelerator(node) ? Placement::accelerator : Placement::fallback;
    }
    if (node.op.engine() == Engine::cuda && has_kernel(node, target_))
      return Placement::accelerator;
    const auto all = [](std::span<Edge* const> edges, const auto& holds) {
      return std::ranges::all_of(edges, [&](const Edge* edge) { return !edge || holds(edge); });
    };
    const auto is_size = [&](const Edge* edge) {
      return location(edge) == Location::sizes && !is_large_constant(edge);
    };
    const auto may_be_size = [](const Edge* edge) {
      const std::optional<Shape>& shape = edge->type.shape;
      return can_be_offloaded(edge->type) && (is_integral(edge) || (shape && shape->rank() <= 1));
    };
    if (!node.op.is_effectful() && all(node.inputs, is_size) && all(node.outputs, may_be_size)) {
      return Placement::sizes;
    }
    const auto data =
        std::span(node.inputs).first(std::min(node.inputs.size(), node.op.def().first_setting));
    if (all(data, [&](const Edge* edge) { return is_host_integer(edge); }) &&
        all(node.outputs, is_integral)) {
      return Placement::host;
    }
    return has_kernel(node, target_) ? Placement::accelerator : Placement::fallback;
  }

  void add_kernel(const Node& node) {
    if (node.op.traits().reads_only_shape && node.op.engine() != Engine::cuda) {
      // A recording is keyed by the values of its host inputs, so it cannot take just any.
      const Location from = location(node.inputs[0]);
      const bool is_recordable = from == Location::device || from == Location::sizes;
      return add(node, node.op, built_[node.inputs],
                 is_recordable ? Placement::sizes : Placement::host, {Location::sizes});
    }
    const Placement placement = placement_of(node);
    Edges inputs;
    for (const Edge* const input : node.inputs) {
      const bool is_device_data = placement == Placement::accelerator && input != nullptr &&
                                  !input->constant && inputs.size() < node.op.def().first_setting;
      inputs.push_back(is_device_data ? on_device(input) : on_host(input));
    }
    const Location made = placement == Placement::accelerator ? Location::device
                          : placement == Placement::sizes     ? Location::sizes
                                                              : Location::host;
    add(node, node.op, std::move(inputs), placement, Locations(node.outputs.size(), made));
  }

  void add_if(const Node& node) {
    const Edge* const condition = node.inputs[0];
    Edges inputs{nullptr};
    Locations captured;
    for (const Edge* const input : std::span(node.inputs).subspan(1)) {
      inputs.push_back(at(captured.emplace_back(location_of_capture(input, false)), input));
    }
    const auto split = captured.begin() + std::ssize(node.op.bodies()[0]->inputs);
    Placer then(*node.op.bodies()[0], {captured.begin(), split}, target_, records_);
    Placer otherwise(*node.op.bodies()[1], {split, captured.end()}, target_, records_);

    // If the accelerator decides, the host cannot know either branch's results.
    const bool device_decides = location(condition) == Location::device;
    Locations outputs;
    for (const Edge* const output : node.outputs) {
      const Location furthest = std::max({then.location_of_result(outputs.size()),
                                          otherwise.location_of_result(outputs.size()),
                                          std::min(location(condition), Location::host)});
      const bool on_device = can_be_offloaded(output->type) && device_decides;
      outputs.push_back(on_device                        ? Location::device
                        : can_be_offloaded(output->type) ? furthest
                                                         : Location::host);
    }
    Bodies bodies{std::make_shared<Graph>(std::move(then).finish(outputs)),
                  std::make_shared<Graph>(std::move(otherwise).finish(outputs))};
    const bool is_recordable = can_record(node) && can_record(*bodies[0]) && can_record(*bodies[1]);
    const Placement placement = is_recordable ? Placement::accelerator : Placement::host;
    inputs[0] = as_condition(condition, placement);
    add(node, node.op.with_bodies(std::move(bodies)), std::move(inputs), placement, outputs);
  }

  bool can_record(const Node& control) const { return records_ && can_hold_values_of(control); }
  static bool can_record(const Graph& body) {
    return std::ranges::all_of(body.nodes, is_recordable);
  }

  /// A loop that can be recorded has everything on the accelerator. Any other keeps its index and
  /// its counters on the host, where they can serve as settings.
  void add_loop(const Node& node) {
    const bool may_record = can_record(node) && !holds_loop(*node.op.bodies()[0]);
    if (!may_record || !try_loop(node, Placement::accelerator)) try_loop(node, Placement::host);
  }

  bool try_loop(const Node& node, Placement placement) {
    const auto& loop = node.op.as<Loop>();
    const bool recorded = placement == Placement::accelerator;
    Locations inside{recorded ? Location::device : Location::host};
    for (std::size_t input = Loop::first_carried_input; input < node.inputs.size(); ++input) {
      inside.push_back(input < loop.first_captured_input()
                           ? location_in_body(node.inputs[input], recorded)
                           : location_of_capture(node.inputs[input], recorded));
    }
    Locations outputs;
    for (const Edge* const output : node.outputs) {
      const std::size_t index = outputs.size();
      // A state may become an optional on the way, and those stay on the host.
      if (index < loop.carried && !can_be_offloaded(output->type))
        inside[1 + index] = Location::host;
      outputs.push_back(index < loop.carried             ? inside[1 + index]
                        : can_be_offloaded(output->type) ? Location::device
                                                         : Location::host);
    }
    const auto body = std::make_shared<Graph>(
        Placer(*node.op.bodies()[0], inside, target_, records_).finish(outputs));
    if (recorded && !can_record(*body)) return false;

    Edges inputs{on_host(node.input(Loop::limit_input)),
                 on_host(node.input(Loop::condition_input))};
    for (std::size_t input = Loop::first_carried_input; input < node.inputs.size(); ++input) {
      inputs.push_back(at(inside[input - 1], node.inputs[input]));
    }
    add(node, node.op.with_bodies({body}), std::move(inputs), placement, outputs);
    return true;
  }

  const Graph& source_;
  const Target& target_;
  bool records_;
  Copier built_;
  /// By old edge.
  std::vector<Placed> values_;
};

}  // namespace

Graph place(const Graph& graph, const Target& target, const OffloadOptions& options) {
  Locations inputs;
  for (const Terminal& input : graph.inputs) {
    const Type& type = input.edge->type;
    const bool may_be_on_device =
        type.kind == Value::Kind::tensor && dtypes::accelerated.contains(type.dtype);
    inputs.push_back(may_be_on_device ? Location::unknown : Location::host);
  }
  Locations outputs;
  for (const Edge* const result : results_of(graph)) {
    outputs.push_back(options.outputs_stay && can_be_offloaded(result->type) ? Location::device
                                                                             : Location::host);
  }
  return Placer(graph, inputs, target, options.optimize).finish(outputs);
}

}  // namespace troupe::ir
