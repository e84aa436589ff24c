#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "graph/ir/describe.hpp"
#include "kernels/call.hpp"

namespace troupe::actors {

/// In place of an input's or an output's number: a message with no value, that only says "go" or
/// "done". Actors that would otherwise have no message to wait for, or to send, get one. Effectful
/// nodes pass one from each to the next, which keeps them in order.
inline constexpr std::size_t signal = std::numeric_limits<std::size_t>::max();
/// In place of an output's number: a signal that says "go" even if its sender has failed. It keeps
/// a `Precedence`.
inline constexpr std::size_t cue = signal - 1;

/// One message that an actor sends each time it fires.
struct Route {
  std::size_t output;
  /// The receiver's number among the nodes. The sink's comes after the last.
  std::size_t receiver;
  std::size_t port;
  /// No later route carries this output, so the message can take the sender's own reference.
  bool moves = false;
};

using Routes = std::vector<Route>;

/// How an actor gets its inputs.
struct Intake {
  /// The input that arrives at each port.
  std::vector<std::size_t> ports{};
  /// For each input, its value if it is constant, or else null.
  std::vector<Tensor> constants{};
};

class Cluster;
class GpuDevice;
struct Plan;

struct PlanNode {
  ir::Op op;
  ir::NodeLabel label;
  std::size_t output_count;
  ir::Placement placement;
  /// A control-flow node has a plan for each of its bodies. Any other has a kernel, unless it is a
  /// Transfer, a Remote, an AllReduce or a custom one.
  std::vector<Plan> bodies;
  kernels::Kernel kernel{};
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
};

/// What a model's graph and all its bodies have in common.
struct Setting {
  /// Null unless the model has an accelerator.
  std::shared_ptr<GpuDevice> device;
  /// The host's.
  kernels::Context context;
  /// For loops that set none.
  int loop_window;
  /// Whether monitors can be shown the constants as they were written.
  bool keeps_constants;
  /// Null unless the model has workers.
  Cluster* cluster;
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
