#include "graph/cluster/layout.hpp"

#include <unordered_set>

#include "support/fail.hpp"

namespace troupe::ir {
namespace {

class Cutter {
 public:
  explicit Cutter(const Portion& portion)
      : portion_(portion), graph_(*portion.graph), origins_(graph_.edges.size()) {
    for (std::uint32_t index = 0; index < graph_.inputs.size(); ++index) {
      origins_[graph_.inputs[index].edge->id].number = index;
    }
  }

  std::vector<Part> run(std::span<const Seat> seats) && {
    for (std::size_t index = 0; const Node& node : graph_.nodes) {
      if (parts_.empty() || parts_.back().seat != seats[index]) {
        parts_.push_back({seats[index], {&graph_}});
        input_names_.clear();
      }
      add(node);
      parts_.back().seconds += portion_.seconds[index++];
    }
    for (std::uint32_t index = 0; index < graph_.outputs.size(); ++index) {
      Edge& result = *graph_.outputs[index].edge;
      maker_of(result).results.push_back({offer(result), index});
    }
    return std::move(parts_);
  }

 private:
  static constexpr std::size_t nobody = -1;

  struct Origin {
    std::size_t part = nobody;
    /// Among the outputs of that part, once it is one, or else among the portion's inputs.
    std::optional<std::uint32_t> number;
    /// The latest part that has it.
    std::size_t holder = nobody;
  };

  Part& maker_of(const Edge& edge) { return parts_[origins_[edge.id].part]; }

  void add(const Node& node) {
    const std::size_t here = parts_.size() - 1;
    for (Edge* const input : node.inputs) {
      if (input == nullptr || input->constant) continue;
      if (std::exchange(origins_[input->id].holder, here) != here) fetch(*input, here);
    }
    parts_[here].excerpt.nodes.push_back(&node);
    for (const Edge* const output : node.outputs) origins_[output->id] = {here, {}, here};
  }

  void fetch(Edge& edge, std::size_t here) {
    Part& part = parts_[here];
    const Handover handover{offer(edge), static_cast<std::uint32_t>(part.excerpt.inputs.size())};
    std::string name =
        edge.name.empty() && edge.producer != nullptr ? edge.producer->name : edge.name;
    while (!input_names_.insert(name).second) name += fmt::format("%{}", edge.id);
    part.excerpt.inputs.push_back({{std::move(name), edge.type}, &edge});
    if (edge.producer == nullptr) return part.arguments.push_back(handover);

    Handovers& along = maker_of(edge).forwards[here];
    if (along.empty()) part.sources.push_back(origins_[edge.id].part);
    along.push_back(handover);
    part.received_bytes += portion_.bytes[edge.id];
  }

  /// Its number where it comes from.
  std::uint32_t offer(Edge& edge) {
    std::optional<std::uint32_t>& number = origins_[edge.id].number;
    if (number) return *number;
    std::vector<Terminal>& outputs = maker_of(edge).excerpt.outputs;
    outputs.push_back({{fmt::format("result {}", outputs.size()), edge.type}, &edge});
    return number.emplace(outputs.size() - 1);
  }

  const Portion& portion_;
  const Graph& graph_;
  /// By edge.
  std::vector<Origin> origins_;
  std::vector<Part> parts_;
  /// Of the last part.
  std::unordered_set<std::string> input_names_;
};

}  // namespace

std::vector<Part> lay_out(const Portion& portion, std::span<const Seat> seats) {
  return Cutter(portion).run(seats);
}

std::vector<Part> lay_out_team(const Portion& portion, const Teamwork& team,
                               std::span<const Seat> seats) {
  const auto handover = [](std::size_t from, std::size_t to) {
    return Handover{static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to)};
  };
  std::vector<Part> parts;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    Part& part = parts.emplace_back(Part{seats[rank], Excerpt::whole(*portion.graph)});
    for (std::size_t other = 0; other < seats.size(); ++other) {
      if (other != rank) part.forwards[other];
    }
    for (std::size_t output = 0; output < team.outputs; ++output) {
      part.results.push_back(handover(output, team.changes + rank * team.outputs + output));
    }
    for (std::size_t change = rank; change < team.changes; change += seats.size()) {
      part.results.push_back(handover(team.outputs + change, change));
    }
  }
  return parts;
}

}  // namespace troupe::ir
