#include "actors/model/loaded_model.hpp"

#include <algorithm>

#include "actors/nodes/frame.hpp"
#include "actors/nodes/observing/monitoring.hpp"
#include "actors/nodes/shared_products.hpp"
#include "graph/builder/builder.hpp"
#include "graph/ir/control.hpp"
#include "graph/serialization/stored_weights.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"

namespace troupe::actors {
namespace {

void add_names(const std::vector<NodeInfo>& nodes, std::vector<std::string>& names) {
  for (const NodeInfo& node : nodes) {
    names.push_back(node.name);
    for (const NodeInfo::Body& body : node.bodies) add_names(body.nodes, names);
  }
}

std::shared_ptr<Line> entrance_for(const ir::Graph& graph, std::size_t places) {
  const auto may_block = [](const ir::Node& node) {
    return node.op.is<ops::CustomNode>() || node.op.is<ops::Callback>();
  };
  return places > 0 && ir::any_node(graph, may_block) ? std::make_shared<Line>(places) : nullptr;
}

/// A turn in a line, for which the calling thread waits.
class Turn final : Line::Member {
 public:
  explicit Turn(Line& line) : line_(line) {
    line.refuse_own_operator();
    if (!line.enter(*this)) came_.wait();
  }
  ~Turn() { line_.leave(*this); }

 private:
  void wake(ExecutionUnit* /*unit*/) noexcept override { came_.complete(); }

  Line& line_;
  Completion came_;
};

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph,
                         CompileOptions compile_options)
    : runtime(std::move(core)),
      options(std::move(compile_options)),
      written(std::move(graph)),
      width(runtime->device(options.device)->host().threads.count()),
      bound(ir::bind_custom_nodes(GraphAccess::ir(written), memory_of(options.device))),
      line(bound ? std::make_shared<Line>() : nullptr),
      entrance(entrance_for(GraphAccess::ir(written), options.max_blocking)),
      program(runtime, lower(source(), *runtime, options), options, false) {}

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph,
                         CompileOptions compile_options, Deployed deployed)
    : runtime(std::move(core)),
      options(std::move(compile_options)),
      written(std::move(graph)),
      deployment(std::move(deployed.deployment)),
      width(deployed.width),
      line(ir::has_stateful_node(deployed.graph) ? std::make_shared<Line>() : nullptr),
      affinity(new_affinity()),
      program(runtime, std::move(deployed.graph),
              {.loop_window = options.loop_window != 0 ? options.loop_window : width}, false,
              deployment.get()) {}

std::shared_ptr<Affinity> LoadedModel::new_affinity() const {
  if (!deployment || !line) return nullptr;
  // Replicas have a state each, so only a stream's own requests need take turns.
  return std::make_shared<Affinity>(Affinity{options.replicate ? std::make_shared<Line>() : line});
}

std::shared_ptr<Affinity> LoadedModel::new_state() const {
  static std::atomic<StreamId> last_id = 0;
  if (!line) return nullptr;
  auto own = std::make_shared<Affinity>(Affinity{std::make_shared<Line>()});
  if (bound) {
    own->state = std::make_shared<ir::CustomStates>(*bound);
  } else {
    own->id = std::make_shared<StreamId>(++last_id);
  }
  return own;
}

std::size_t LoadedModel::concurrency() const {
  const SharedProducts* const shared = program.frames->shared_products();
  return std::max<std::size_t>(width, shared != nullptr ? shared->useful_requests() : 0);
}

std::vector<ModelPart> LoadedModel::placement() const {
  if (!deployment) return {};
  const Gate::Pass pass = runtime->enter();
  return deployment->placement();
}

void LoadedModel::change_workers(FunctionRef<void(Deployment&)> change) const {
  require(deployment != nullptr, "the model was not loaded on workers");
  const Gate::Pass pass = runtime->enter();
  change(*deployment);
}

void LoadedModel::fetch_residents(std::span<Value> inputs) const {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& tensor = ValueAccess::tensor_or_null(inputs[index]);
    if (resident_buffer(tensor) != nullptr && !(deployment && deployment->takes(index, tensor)))
      inputs[index] = fetched(tensor);
  }
}

const ir::Graph& LoadedModel::source() const {
  return bound ? bound->graph : GraphAccess::ir(written);
}

NamedValues LoadedModel::states() const {
  if (affinity) {
    const Gate::Pass pass = runtime->enter();
    const Turn turn(*affinity->line);
    return deployment->states(*affinity);
  }
  NamedValues values;
  if (!bound) return values;
  require_own_process();
  const Turn turn(*line);
  for (const auto& state : bound->states) {
    values.add(state->name,
               runtime->transfer(state->value ? state->value : state->first->load(), Device()));
  }
  return values;
}

void LoadedModel::set_states(std::span<const Tensor> values) const {
  if (!bound) return;
  require_own_process();
  std::vector<Tensor> placed;
  for (const auto& state : bound->states) {
    placed.push_back(runtime->transfer(values[placed.size()], state->device));
  }
  const Turn turn(*line);
  for (std::size_t index = 0; index < placed.size(); ++index)
    bound->states[index]->value = placed[index];
}

std::shared_ptr<const Program> LoadedModel::unoptimized() {
  if (deployment) {
    fail(ErrorCode::unsupported,
         "a model on workers cannot be monitored, nor observed at a node that was optimised away");
  }
  const Gate::Pass pass = runtime->enter();
  std::unique_lock lock(unoptimized_mutex_);
  if (auto known = unoptimized_.lock()) return known;
  lock.unlock();
  CompileOptions plain = options;
  plain.optimize = false;
  auto fresh =
      std::make_shared<const Program>(runtime, lower(source(), *runtime, plain), plain, true);
  lock.lock();
  unoptimized_ = fresh;
  return fresh;
}

void LoadedModel::monitor(Monitor callback, const MonitorOptions& settings) {
  if (!callback) return watchers.set_monitor(nullptr);
  const auto monitoring = std::make_shared<Monitoring>(std::move(callback), settings);
  monitoring->program = unoptimized();
  watchers.set_monitor(monitoring);
}

ObserverHandle LoadedModel::observe_node(std::shared_ptr<Observer> observer,
                                         const std::string& node) {
  Attachment attachment{std::move(observer), Attachment::Scope::node, node};
  std::vector<std::string> names;
  add_names(program.signature.actors, names);
  if (std::ranges::count(names, node) == 0) {
    add_names(written.nodes(), names);
    if (std::ranges::count(names, node) == 0) {
      fail(ErrorCode::invalid_argument, "there is no node {}{}", in_quotes(node),
           suggestion(node, names));
    }
    attachment.program = unoptimized();
  }
  return watchers.attach(std::move(attachment));
}

Model compile_on(const std::shared_ptr<RuntimeCore>& runtime, Graph graph,
                 const CompileOptions& options) {
  const Gate::Pass pass = runtime->enter();
  if (!options.workers.empty()) return runtime->assembly.deploy(runtime, std::move(graph), options);
  require(!options.replicate && options.pins.empty() && options.spread.empty(),
          "replicate, pins and spread are for a model that has workers");
  auto model = std::make_shared<LoadedModel>(runtime, std::move(graph), options);
  write_log(LogLevel::info, fmt::format("compiled {} for {}", in_quotes(model->written.name()),
                                        to_string(options.device)));
  return RuntimeAccess::model(std::move(model));
}

Model load_on(const std::shared_ptr<RuntimeCore>& runtime, const std::filesystem::path& path,
              const CompileOptions& options) {
  ir::StoredWeights weights;
  Model model = compile_on(runtime, GraphAccess::load(path, {}, weights), options);
  weights.take_checksums();
  return model;
}

}  // namespace troupe::actors
