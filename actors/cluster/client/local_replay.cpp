#include "actors/cluster/client/local_replay.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/model/loaded_model.hpp"
#include "graph/builder/builder.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

class LocalReplay {
 public:
  explicit LocalReplay(Cluster& cluster) : cluster_(cluster) {}

  /// On the network's thread: notes the calls that lead to a holding from what the client has.
  void plan(const std::shared_ptr<Holding>& holding) {
    if (!holding->recipe) fail(ErrorCode::state_lost, "a tensor was lost with its worker");
    Turn turn{holding, *holding->recipe};
    for (std::size_t input = 0; input < turn.recipe.residents.size(); ++input) {
      Resident& resident = turn.recipe.residents[input];
      if (!resident.holding) continue;
      if (const Tensor& copy = resident.holding->entries[resident.number].copy) {
        turn.recipe.inputs[input] = std::exchange(resident, {}).part_of(copy);
      } else if (results_[resident.holding.get()].readers++ == 0) {
        plan(resident.holding);
      }
    }
    if (!programs_.contains(turn.recipe.subgraph)) {
      const ir::Subgraph& subgraph = cluster_.subgraph(turn.recipe.subgraph);
      const std::vector<ir::Seat> seats(subgraph.graph->nodes.size());
      const ir::Shard whole = lay_out(subgraph, seats).front();
      programs_.emplace(turn.recipe.subgraph,
                        Program{whole.arguments, whole.results, ir::encode(whole.excerpt)});
    }
    turns_.push_back(std::move(turn));
  }

  /// Gives the outputs of the last call.
  std::vector<Value> run() && {
    for (Turn& turn : turns_) results_[turn.holding.get()].values = run(turn);
    return std::move(results_[turns_.back().holding.get()].values);
  }

 private:
  struct Turn {
    std::shared_ptr<Holding> holding;
    Holding::Recipe recipe;
  };
  struct Program {
    ir::Handovers arguments;
    ir::Handovers results;
    ir::EncodedGraph graph;
    std::optional<Model> model{};
  };
  struct Results {
    /// The inputs of later turns that are yet to read them.
    std::size_t readers = 0;
    std::vector<Value> values{};
  };

  const Model& model_of(Program& program) const {
    if (program.model) return *program.model;
    const CompileOptions& options = cluster_.options;
    return program.model.emplace(compile_on(cluster_.core.lock(),
                                            GraphAccess::wrap(ir::decode(std::move(program.graph))),
                                            {.precision = options.precision,
                                             .optimize = options.optimize,
                                             .weights = options.weights}));
  }

  std::vector<Value> run(Turn& turn) {
    auto& [subgraph, given, residents, debt] = turn.recipe;
    for (std::size_t input = 0; input < residents.size(); ++input) {
      if (!residents[input].holding) continue;
      Results& earlier = results_[residents[input].holding.get()];
      given[input] = residents[input].part_of(earlier.values[residents[input].number].tensor());
      if (--earlier.readers == 0) earlier.values.clear();
    }
    Program& program = programs_.at(subgraph);
    const Model& model = model_of(program);
    Inputs inputs;
    for (const auto [from, to] : program.arguments)
      inputs.add(model.inputs()[to].name, std::move(given[from]));
    const Outputs outputs = model.run(std::move(inputs));
    std::vector<Value> values(turn.holding->entries.size());
    for (const auto [from, to] : program.results) values[to] = outputs.value(from);
    return values;
  }

  Cluster& cluster_;
  std::vector<Turn> turns_;
  /// By subgraph.
  std::map<std::size_t, Program> programs_;
  std::unordered_map<const Holding*, Results> results_;
};

}  // namespace

void replay_locally(Cluster& cluster, const std::shared_ptr<Holding>& holding) {
  LocalReplay replay(cluster);
  bool is_needed = true;
  cluster.network.run([&] {
    // Another thread may have done it meanwhile.
    is_needed = holding->recipe != nullptr;
    if (is_needed) replay.plan(holding);
  });
  if (!is_needed) return;
  const std::vector<Value> values = std::move(replay).run();
  cluster.network.run([&] {
    for (std::size_t output = 0; output < values.size(); ++output) {
      if (holding->entries[output].dtype != DType::undefined)
        holding->take_copy(output, values[output]);
    }
  });
}

}  // namespace troupe::actors
