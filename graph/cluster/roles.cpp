#include "graph/cluster/roles.hpp"

#include <algorithm>

#include "graph/cluster/residents.hpp"
#include "graph/custom/node.hpp"
#include "graph/serialization/encoding.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

/// By edge of a loop's body, whether it is one of the carried inputs.
std::vector<bool> carried_edges(const ops::Loop& loop, const Graph& body) {
  std::vector<bool> marks(body.edges.size());
  for (std::size_t state = 0; state < loop.carried; ++state)
    marks[body.inputs[1 + state].edge->id] = true;
  return marks;
}

bool reads_any(const Node& node, const std::vector<bool>& marks) {
  return std::ranges::any_of(node.inputs, [&](const Edge* in) { return in && marks[in->id]; });
}

/// Whether the client could run it in the workers' place. Only they expand a deferred operator.
bool can_run_here(const Node& node) {
  return !node.is_fixed() && !node.op.is_effectful() && node.op.bodies().empty() &&
         !node.op.def().is_deferred();
}

/// Whatever lies between two users of a state joins them.
void keep_states_together(std::vector<Assigned>& order) {
  std::unordered_map<const Constant*, std::size_t> last_users;
  for (std::size_t index = 0; index < order.size(); ++index) {
    for_each_state(*order[index].node,
                   [&](const Edge& state) { last_users[state.constant.get()] = index; });
  }
  for (std::size_t index = 0, until = 0; index < order.size(); ++index) {
    Role& role = order[index].role;
    const bool is_free = role.kind != Role::Kind::local && !order[index].node->op.pin();
    if (index > 0 && index <= until && is_free &&
        order[index - 1].role.kind == Role::Kind::effects) {
      role = order[index - 1].role;
    }
    for_each_state(*order[index].node, [&](const Edge& state) {
      until = std::max(until, last_users[state.constant.get()]);
    });
  }
}

/// Puts each Cast right behind the node that it reads. One that followed a callback would take a
/// carried value to another subgraph, by way of the client.
std::vector<Assigned> with_casts_early(const std::vector<Assigned>& order) {
  // The place of the node that it follows, and then its own.
  std::unordered_map<const Node*, std::pair<std::size_t, std::size_t>> places;
  std::unordered_map<const Node*, Role> roles;
  for (std::size_t index = 0; const auto& [node, role] : order) {
    const Node* const source = node->op.is<ops::Cast>() ? node->inputs[0]->producer : nullptr;
    // Only text can fail to be cast.
    const bool moves = roles.contains(source) && roles.at(source) == role &&
                       node->inputs[0]->type.dtype != DType::string;
    places[node] = {moves ? places.at(source).first : index, index};
    ++index;
    roles[node] = role;
  }
  std::vector<Assigned> sorted = order;
  std::ranges::sort(sorted, {}, [&](const Assigned& each) { return places.at(each.node); });
  return sorted;
}

/// What follows a body's last callback is often only its count and its condition, which are not
/// worth a second round trip.
void keep_light_ending(std::vector<Assigned>& order) {
  const auto is_light = [](const Assigned& each) {
    const Node& node = *each.node;
    return each.role.kind != Role::Kind::local && can_run_here(node) &&
           !node.any_value([](const Edge& edge) { return can_stay(edge.type); });
  };
  const auto backwards = std::views::reverse(order);
  const auto last_local = std::ranges::find_if_not(backwards, is_light);
  if (last_local == backwards.end() || last_local->role.kind != Role::Kind::local) return;
  for (auto each = backwards.begin(); each != last_local; ++each) each->role = {Role::Kind::local};
}

}  // namespace

bool is_tied_to_client(const Node& node) {
  return node.op.is<ops::Callback>() ||
         node.any_value([](const Edge& edge) { return edge.type.kind == Value::Kind::object; });
}

void for_each_state(const Node& node, FunctionRef<void(const Edge&)> visit) {
  for_each_within(node, [&](const Node& inner) {
    if (!inner.op.is<ops::CustomNode>()) return;
    const auto& custom = inner.op.as<ops::CustomNode>();
    for (const Edge* const state :
         std::span(inner.inputs).subspan(custom.argument_count(), custom.state_count())) {
      if (state->constant) visit(*state);
    }
  });
}

Roles::Roles(const Costs& costs, const CompileOptions& options, const Capacities& workers)
    : costs_(costs), options_(options), worker_count_(static_cast<double>(workers.size())) {
  for (const auto& [number, worker] : workers) {
    room_ = {std::min(room_.min, worker.room), std::max(room_.max, worker.room)};
    link_ = slower_of(link_, worker.from_client);
  }
}

std::vector<Assigned> Roles::assign(const NodeList& nodes, const Graph& graph,
                                    const Node* loop) const {
  const double total = seconds_of(nodes);
  std::vector<Assigned> order;
  for (const Node* const node : nodes) order.push_back({node, role_of(*node, total)});
  keep_states_together(order);
  if (loop == nullptr) return order;
  order = with_casts_early(order);
  if (!options_.replicate) replicate_iterations(order, graph, loop->op.as<ops::Loop>());
  keep_light_ending(order);
  return order;
}

Role Roles::role_of(const Node& node, double total) const {
  if (must_stay(node) || is_worth_spreading(node, total)) return {Role::Kind::local};
  if (options_.replicate) return {Role::Kind::replicated};
  if (node.op.is_effectful()) return {Role::Kind::effects, node.op.pin()};
  return {Role::Kind::split};
}

bool Roles::must_stay(const Node& node) const {
  bool stays = false;
  for_each_within(node, [&](const Node& inner) {
    stays |= is_tied_to_client(inner) || (&inner != &node && inner.op.pin()) ||
             is_named_to_spread(inner);
  });
  return stays && !node.op.pin();
}

bool Roles::is_named_to_spread(const Node& node) const {
  return node.op.is<ops::Loop>() && std::ranges::count(options_.spread, node.name) > 0;
}

bool Roles::is_worth_spreading(const Node& node, double total) const {
  if (node.op.bodies().empty() || node.op.pin() || options_.replicate) return false;
  if (worker_count_ > 1 && weight_bytes(NodeList{&node}) > room_.max) return true;
  if (costs_.seconds(node) < 1.5 * total / worker_count_) return false;
  return std::ranges::any_of(node.op.bodies(), [&](const auto& body) {
    // A loop's captured values are sent only once.
    const std::size_t sent = node.op.is<ops::Loop>()
                                 ? node.op.as<ops::Loop>().first_captured_input() - 1
                                 : body->inputs.size();
    double bytes = 0;
    for (const Terminal& input : std::span(body->inputs).first(sent))
      bytes += costs_.bytes(*input.edge);
    for (const Terminal& output : body->outputs) bytes += costs_.bytes(*output.edge);
    const double seconds = costs_.seconds(*body);
    // Iterations that overlap hide the link's delay, and travel while others compute.
    if (node.op.is<ops::Loop>() && are_independent(node.op.as<ops::Loop>(), *body))
      return seconds > 2 * std::max(2 * seconds_to_handle(bytes), bytes / link_.bytes_per_second);
    return seconds > 10 * seconds_to_send(bytes);
  });
}

bool Roles::are_independent(const ops::Loop& loop, const Graph& body) const {
  std::vector<bool> waits = carried_edges(loop, body);
  double serial = 0;
  for (const Node& node : body.nodes) {
    if (!node.op.is_effectful() && !reads_any(node, waits)) continue;
    for (const Edge* const output : node.outputs) waits[output->id] = true;
    serial += costs_.seconds(node);
  }
  return !loop.body_decides && 10 * serial < costs_.seconds(body);
}

void Roles::replicate_iterations(std::vector<Assigned>& order, const Graph& body,
                                 const ops::Loop& loop) const {
  std::vector<bool> waits = carried_edges(loop, body);
  NodeList free;
  NodeList bound;
  for (const auto& [node, role] : order) {
    const bool is_bound =
        role.kind != Role::Kind::split || node->op.pin() || reads_any(*node, waits);
    for (const Edge* const output : node->outputs) waits[output->id] = is_bound;
    (is_bound ? bound : free).push_back(node);
  }
  if (loop.body_decides || seconds_of(free) < seconds_of(bound) || weight_bytes(free) > room_.min) {
    return;
  }
  const bool is_light = seconds_of(bound) < std::max(seconds_to_send(0), seconds_of(free) / 20) &&
                        weight_bytes(bound) == 0;
  const std::unordered_set<const Node*> replicated(free.begin(), free.end());
  for (auto& [node, role] : order) {
    if (replicated.contains(node)) {
      role.kind = Role::Kind::replicated;
    } else if (is_light && role.kind == Role::Kind::split && can_run_here(*node)) {
      role.kind = Role::Kind::local;
    }
  }
  std::ranges::stable_partition(
      order, [&](const Assigned& each) { return replicated.contains(each.node); });
}

std::pair<NodeList, NodeList> Roles::sort_out_invariants(const Graph& body,
                                                         std::size_t parameters) const {
  std::vector<bool> varies(body.edges.size());
  for (std::size_t index = 0; index < parameters; ++index)
    varies[body.inputs[index].edge->id] = true;
  NodeList invariant;
  NodeList varying;
  for (const Node& node : body.nodes) {
    const bool stays = node.is_fixed() || node.op.is_effectful() || !node.op.bodies().empty() ||
                       is_tied_to_client(node) || reads_any(node, varies);
    for (const Edge* const output : node.outputs) varies[output->id] = stays;
    (stays ? varying : invariant).push_back(&node);
  }
  const bool pays = seconds_of(invariant) > seconds_to_handle(0) + seconds_of(varying) / 100 ||
                    weight_bytes(invariant) > 0;
  if (!options_.optimize || !pays) return {{}, Excerpt::whole(body).nodes};
  return {invariant, varying};
}

double Roles::seconds_of(const NodeList& nodes) const {
  double total = 0;
  for (const Node* const node : nodes) total += costs_.seconds(*node);
  return total;
}

double Roles::seconds_to_send(double bytes) const {
  return 2 * seconds_to_handle(bytes) + link_.seconds_for(bytes);
}

}  // namespace troupe::ir
