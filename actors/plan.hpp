#pragma once

#include <deque>
#include <limits>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/describe.hpp"
#include "kernels/cpu/call.hpp"

namespace troupe::actors {

/// In place of an input's or an output's number: a message with no value, that only says "go" or
/// "done". Actors that would otherwise have no message to wait for, or to send, get one.
inline constexpr std::size_t signal = std::numeric_limits<std::size_t>::max();

/// One message that an actor sends each time it fires.
struct Route {
  std::size_t output;
  /// The receiver's number among the nodes. The sink's comes after the last.
  std::size_t receiver;
  std::size_t port;
  /// No later route carries this output, so the message can take the sender's own reference.
  bool moves = false;
};

/// How an actor gets its inputs.
struct Intake {
  /// The input that arrives at each port.
  std::vector<std::size_t> ports{};
  /// For each input, its value if it is constant, or else null.
  std::vector<Tensor> constants{};
};

struct PlanNode {
  ir::Op op;
  ir::NodeLabel label;
  std::size_t output_count;
  cpu::Kernel kernel{};
  Intake intake{};
  std::vector<Route> routes{};
  /// Outputs that no route carries.
  std::vector<std::size_t> unread{};
};

/// A graph made ready to run on a device: its kernels, weights and wiring. It never changes, and
/// every frame shares it.
class Plan {
 public:
  /// Takes the graph apart as it goes, so that weights are not held both raw and packed.
  Plan(ir::Graph graph, const cpu::Context& device);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Checks a request's inputs, and puts them in the graph's order.
  std::vector<Value> arrange(Inputs given) const;

  const cpu::Context context;
  const std::vector<Port> inputs;
  const std::vector<Port> outputs;
  const std::vector<NodeInfo> description;

  /// What a request sends to start a frame. Its outputs are the graph's inputs.
  std::vector<Route> entry;
  std::vector<std::size_t> unread_inputs;
  std::deque<PlanNode> nodes;
  Intake sink;

 private:
  friend class Planner;

  std::unordered_map<std::string, std::size_t> input_numbers_;
  std::vector<Tensor> input_defaults_;
};

}  // namespace troupe::actors
