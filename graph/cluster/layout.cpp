#include "graph/cluster/layout.hpp"

#include <unordered_set>

#include "support/fail.hpp"

namespace troupe::ir {
namespace {

class Cutter {
 public:
  explicit Cutter(const Subgraph& subgraph)
      : subgraph_(subgraph), graph_(*subgraph.graph), origins_(graph_.edges.size()) {
    for (std::uint32_t index = 0; index < graph_.inputs.size(); ++index) {
      origins_[graph_.inputs[index].edge->id].number = index;
    }
  }

  std::vector<Shard> run(std::span<const Seat> seats) && {
    for (std::size_t index = 0; const Node& node : graph_.nodes) {
      if (shards_.empty() || shards_.back().seat != seats[index]) {
        shards_.push_back({seats[index], {&graph_}});
        input_names_.clear();
      }
      add(node);
      for (const Edge* const output : node.outputs) origins_[output->id].shard = shards_.size() - 1;
      shards_.back().own_nodes.push_back(&node);
      shards_.back().seconds += subgraph_.seconds[index++];
    }
    for (std::uint32_t index = 0; index < graph_.outputs.size(); ++index) {
      Edge& result = *graph_.outputs[index].edge;
      maker_of(result).results.push_back({offer(result), index});
      if (std::ranges::count(subgraph_.carries, index, &Carry::output) == 0)
        maker_of(result).result_bytes += subgraph_.bytes[result.id];
    }
    for (const Carry& carry : subgraph_.carries) send_back(carry);
    return std::move(shards_);
  }

 private:
  static constexpr std::size_t nobody = -1;

  struct Origin {
    std::size_t shard = nobody;
    /// Among the outputs of that shard, once it is one, or else among the subgraph's inputs.
    std::optional<std::uint32_t> number;
    /// The latest shard that has it.
    std::size_t holder = nobody;
  };

  Shard& maker_of(const Edge& edge) { return shards_[origins_[edge.id].shard]; }

  /// To the last shard, after whatever it needs that is repeated there.
  void add(const Node& node) {
    const std::size_t here = shards_.size() - 1;
    for (Edge* const input : node.inputs) {
      if (input == nullptr || input->constant) continue;
      if (std::exchange(origins_[input->id].holder, here) == here) continue;
      subgraph_.passage_of(*input) == Passage::repeated ? add(*input->producer)
                                                        : fetch(*input, here);
    }
    shards_[here].excerpt.nodes.push_back(&node);
    for (const Edge* const output : node.outputs) origins_[output->id].holder = here;
  }

  void fetch(Edge& edge, std::size_t here) {
    Shard& shard = shards_[here];
    const Handover handover{offer(edge), static_cast<std::uint32_t>(shard.excerpt.inputs.size())};
    std::string name =
        edge.name.empty() && edge.producer != nullptr ? edge.producer->name : edge.name;
    while (!input_names_.insert(name).second) name += fmt::format("%{}", edge.id);
    shard.excerpt.inputs.push_back({{std::move(name), edge.type}, &edge});
    if (edge.producer == nullptr) {
      shard.argument_bytes += subgraph_.bytes[edge.id];
      return shard.arguments.push_back(handover);
    }

    Shard& maker = maker_of(edge);
    Handovers& along = maker.forwards[here];
    if (along.empty()) shard.sources.push_back(origins_[edge.id].shard);
    along.push_back(handover);
    if (subgraph_.passage_of(edge) == Passage::narrowed) maker.narrowed.push_back(handover.from);
    count_bytes(edge, here);
  }

  void count_bytes(const Edge& edge, std::size_t receiver) {
    shards_[receiver].received_bytes += subgraph_.bytes[edge.id];
    maker_of(edge).sent_bytes[receiver] += subgraph_.bytes[edge.id];
  }

  /// Has a carried value go to each other worker that will read it.
  void send_back(const Carry& carry) {
    Edge& next = *graph_.outputs[carry.output].edge;
    std::unordered_set served{maker_of(next).seat.worker};
    for (std::size_t reader = 0; reader < shards_.size(); ++reader) {
      const Shard& shard = shards_[reader];
      if (std::ranges::count(shard.arguments, carry.input, &Handover::from) == 0 ||
          !served.insert(shard.seat.worker).second) {
        continue;
      }
      maker_of(next).deposits[reader].push_back(
          {offer(next), static_cast<std::uint32_t>(carry.output)});
      count_bytes(next, reader);
    }
  }

  /// Its number where it comes from.
  std::uint32_t offer(Edge& edge) {
    std::optional<std::uint32_t>& number = origins_[edge.id].number;
    if (number) return *number;
    std::vector<Terminal>& outputs = maker_of(edge).excerpt.outputs;
    outputs.push_back({{fmt::format("result {}", outputs.size()), edge.type}, &edge});
    return number.emplace(outputs.size() - 1);
  }

  const Subgraph& subgraph_;
  const Graph& graph_;
  /// By edge.
  std::vector<Origin> origins_;
  std::vector<Shard> shards_;
  /// Of the last shard.
  std::unordered_set<std::string> input_names_;
};

}  // namespace

std::vector<Shard> lay_out(const Subgraph& subgraph, std::span<const Seat> seats) {
  return Cutter(subgraph).run(seats);
}

std::vector<Shard> lay_out_team(const Subgraph& subgraph, const Teamwork& team,
                                std::span<const Seat> seats) {
  const auto handover = [](std::size_t from, std::size_t to) {
    return Handover{static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to)};
  };
  std::vector<Shard> shards;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    Shard& shard = shards.emplace_back(Shard{seats[rank], Excerpt::whole(*subgraph.graph)});
    shard.own_nodes = shard.excerpt.nodes;
    for (std::size_t other = 0; other < seats.size(); ++other) {
      if (other != rank) shard.forwards[other];
    }
    for (std::size_t output = 0; output < team.outputs; ++output) {
      shard.results.push_back(handover(output, team.changes + rank * team.outputs + output));
    }
    for (std::size_t change = rank; change < team.changes; change += seats.size()) {
      shard.results.push_back(handover(team.outputs + change, change));
    }
  }
  return shards;
}

}  // namespace troupe::ir
