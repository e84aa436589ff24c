#pragma once

#include <caf/fwd.hpp>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "actors/scheduler/route.hpp"
#include "graph/ir/describe.hpp"
#include "kernels/call.hpp"

namespace troupe::actors {

/// How an actor gets its inputs.
struct Intake {
  /// The input that arrives at each port.
  std::vector<std::size_t> ports{};
  /// For each input, its value if it is constant, or else null.
  std::vector<Tensor> constants{};
};

class ComputeDevice;
class Deployment;
class Frame;
class NodeActor;
struct Plan;
struct PlanNode;

/// Spawns a node's actor for one frame, and adds the reference that keeps it to `owned`.
using ActorFactory = NodeActor* (*)(std::vector<caf::strong_actor_ptr> & owned, Frame& frame,
                                    const PlanNode& node);

struct PlanNode {
  ir::Op op;
  ir::NodeLabel label;
  std::size_t output_count;
  ir::Placement placement;
  /// One for each body of a control-flow node.
  std::vector<Plan> bodies;
  ActorFactory spawn;
  /// Only of a node whose actor is a `KernelActor`.
  kernels::Kernel kernel{};
  std::optional<kernels::JointKernel> joint{};
  Intake intake{};
  Routes routes{};
  /// Outputs that no route carries.
  std::vector<std::size_t> unread{};
  /// The graph output that its first output is, if any.
  std::optional<std::size_t> result{};
  /// Only of a custom node.
  std::vector<Type> output_types{};
  /// For each input, its constant or null. Empty unless the plan keeps constants.
  std::vector<ir::ConstantPtr> written_constants{};
  /// As in `NodeInfo`.
  std::string algorithm{};
  /// Of a loop: for each carried value, whether the body writes to it as to a cache.
  std::vector<bool> caches{};
};

/// What a model's graph and all its bodies have in common.
struct Setting {
  std::shared_ptr<ComputeDevice> device;
  /// That of its host.
  kernels::Context context;
  /// For loops that set none.
  int loop_window;
  /// Whether monitors can be shown the constants as they were written.
  bool keeps_constants;
  /// Null unless the model has workers.
  Deployment* deployment;
  /// Null for a node that only runs a kernel.
  ActorFactory (*actor_for)(const ir::Node& node);
};

/// A graph or a body, made ready to run: its kernels, weights and wiring. It never changes, and
/// every frame shares it.
struct Plan : Setting {
  /// The graph without its weights.
  std::shared_ptr<const ir::Graph> outline{};

  // What starts a frame. Each can be sent apart from the rest.

  /// For each input of the graph, where it goes.
  std::vector<Routes> entries{};
  /// Signals to the nodes that have no inputs, and carries the graph's outputs that are constant.
  Routes go{};
  std::vector<Value> constant_results{};
  /// In a body, lets the first effectful node run.
  Routes turn{};

  std::deque<PlanNode> nodes{};
  /// The first ports take the graph's outputs, in order, and the rest take signals. When all have
  /// had their message, so has every node.
  Intake sink{};
};

/// Takes the graph apart as it goes, so that weights are not held both raw and packed.
Plan make_plan(ir::Graph graph, const Setting& setting);

}  // namespace troupe::actors
