#include "actors/cluster/client/deploy.hpp"

#include <algorithm>
#include <cmath>

#include "actors/cluster/client/replica.hpp"
#include "actors/model/loaded_model.hpp"
#include "graph/builder/builder.hpp"
#include "graph/cluster/distribute.hpp"
#include "graph/cluster/rehearsal.hpp"
#include "graph/ir/describe.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

bool chooses_a_split(const CompileOptions& options) {
  return options.workers.size() > 1 && !options.replicate && options.sample_timeout.count() > 0;
}

bool is_worth_measuring(const ir::Graph& graph, const CompileOptions& options) {
  const bool can_be_cut =
      graph.nodes.size() > 1 || (!graph.nodes.empty() && !graph.nodes.front().op.bodies().empty());
  return can_be_cut && chooses_a_split(options);
}

/// Tells a rehearsal how long each node would have taken on one thread.
class Stopwatch final : public Observer {
 public:
  Stopwatch(ir::Rehearsal& rehearsal, std::map<std::string, double, std::less<>> speeds)
      : rehearsal_(rehearsal), speeds_(std::move(speeds)) {}

  void stop(const Activity& activity) override {
    const auto found = speeds_.find(activity.worker);
    const std::chrono::duration<double> time = activity.stopped - activity.started;
    const std::scoped_lock lock(mutex_);
    rehearsal_.note(activity.name, {time.count() * (found != speeds_.end() ? found->second : 1),
                                    static_cast<double>(activity.output_bytes)});
  }

 private:
  std::mutex mutex_;
  ir::Rehearsal& rehearsal_;
  /// By worker.
  const std::map<std::string, double, std::less<>> speeds_;
};

class Deployer {
 public:
  Deployer(const std::shared_ptr<RuntimeCore>& runtime, const CompileOptions& options)
      : runtime_(runtime),
        options_(options),
        cluster_(Cluster::open(runtime, options)),
        workers_(cluster_->connect(chooses_a_split(options))) {}

  ir::Costs measure(const ir::Graph& graph, Inputs samples) {
    using namespace std::chrono_literals;
    constexpr int most_passes = 6;
    constexpr auto enough_time = 2s;

    ir::Rehearsal rehearsal;
    const Model model = launch(Graph(graph.name), rehearsal.stand_in_for(graph), {}, true);
    std::map<std::string, double, std::less<>> speeds;
    for (const auto& [worker, capacity] : workers_)
      speeds[options_.workers[worker]] = capacity.speed;
    RuntimeAccess::loaded(model)->watchers.attach(
        {std::make_shared<Stopwatch>(rehearsal, std::move(speeds)), Attachment::Scope::everything});
    for (const Port& port : model.inputs()) {
      if (!samples.contains(port.name) && !port.has_default)
        samples.add(port.name, ir::typical_value(port.type));
    }
    const TimePoint end = TimePoint::clock::now() + enough_time;
    for (int pass = 0; pass < most_passes && TimePoint::clock::now() < end; ++pass) {
      model.run(samples, {options_.sample_timeout});
      rehearsal.end_pass();
    }
    ir::Costs costs = rehearsal.costs();
    for (const ir::Terminal& input : graph.inputs) {
      if (!samples.contains(input.port.name)) continue;
      costs.set_bytes(*input.edge,
                      static_cast<double>(protocol::bytes_in(samples.value(input.port.name))));
    }
    return costs;
  }

  Model launch(Graph written, const ir::Graph& lowered, const ir::Costs& costs, bool is_rehearsal) {
    std::size_t credits = 0;
    for (const auto& [worker, capacity] : workers_)
      credits += Replica::credits_for(static_cast<std::size_t>(std::ceil(capacity.speed)));
    auto [graph, subgraphs, takes_residents] = ir::distribute(lowered, costs, options_, workers_);
    for (const ir::Subgraph& subgraph : subgraphs) add_digests(*subgraph.graph, digests_);
    cluster_->serve({std::move(subgraphs), digests_, is_rehearsal, std::move(takes_residents)});
    const int width =
        static_cast<int>(std::min<std::size_t>(credits, CompileOptions::max_loop_window));
    return RuntimeAccess::model(
        std::make_shared<LoadedModel>(runtime_, std::move(written), options_,
                                      LoadedModel::Deployed{cluster_, std::move(graph), width}));
  }

 private:
  const std::shared_ptr<RuntimeCore>& runtime_;
  const CompileOptions& options_;
  const std::shared_ptr<Cluster> cluster_;
  const ir::Capacities workers_;
  Cluster::Digests digests_;
};

}  // namespace

void check_cluster_options(const CompileOptions& options) {
  constexpr std::size_t most_workers = Cluster::most_workers;
  require(options.workers.size() <= most_workers, "there are {} workers, but may be at most {}",
          options.workers.size(), most_workers);
  for (const std::string& worker : options.workers) Address::parse(worker);
  require(options.pins.empty() || !options.replicate,
          "a model that is replicated cannot have pins");
  for (const Pin& pin : options.pins) {
    require(std::ranges::count(options.pins, pin.node, &Pin::node) == 1, "node {} is pinned twice",
            in_quotes(pin.node));
  }
}

void add_digests(const ir::Graph& graph, Cluster::Digests& digests) {
  for (const ir::ConstantPtr& weight : ir::encode(ir::Excerpt::whole(graph)).weights) {
    if (!digests.contains(weight)) digests[weight] = digest_of(weight->load());
  }
}

Model deploy(const std::shared_ptr<RuntimeCore>& runtime, Graph graph, CompileOptions options) {
  check_cluster_options(options);
  ir::Graph lowered = GraphAccess::ir(graph).copy();
  ir::refuse_unsupported(lowered);
  ir::apply_pins(lowered, options);
  Inputs samples = std::exchange(options.samples, {});
  for (const auto& [name, value] : samples) {
    const auto input = std::ranges::find_if(
        lowered.inputs, [&](const auto& each) { return each.port.name == name; });
    require(input != lowered.inputs.end(), "there is no input {} for the sample", in_quotes(name));
    const Type type = Type::of(value);
    ir::check_argument(input->port, &type);
  }

  Deployer deployer(runtime, options);
  // Before the graph is cut, so that no result depends on where.
  if (options.device.kind == Device::Kind::cpu) ir::widen_halves(lowered);
  // Which kernels suit a quantised model depends on each worker's CPU.
  if (options.optimize && !ir::has_quantized_nodes(lowered)) {
    optimize_on(*runtime, lowered, ir::Hoisting::off);
  } else if (options.optimize) {
    // A branch that is never taken would keep the caches inside it from staying on the workers.
    lowered.is_lenient = true;
    ir::settle_storage(lowered);
    ir::fold_constants(lowered, evaluator_on(*runtime), ir::Hoisting::off);
  }
  ir::Costs costs;
  std::string doubt;
  try {
    if (is_worth_measuring(lowered, options)) costs = deployer.measure(lowered, std::move(samples));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::worker_lost) throw;
    // If the workers are at fault, the real loading will fail too, and say it better.
    doubt = fmt::format(
        "the split rests on guesses, since the model could not be timed on its samples: {}",
        error.what());
  }
  Model model = deployer.launch(std::move(graph), lowered, costs, false);
  if (!doubt.empty()) warn(doubt);
  return model;
}

}  // namespace troupe::actors
