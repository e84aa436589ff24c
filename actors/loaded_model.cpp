#include "actors/loaded_model.hpp"

#include <algorithm>

#include "actors/observing/monitoring.hpp"
#include "graph/builder.hpp"
#include "messaging/fail.hpp"
#include "messaging/spelling.hpp"

namespace troupe::actors {
namespace {

void add_names(const std::vector<NodeInfo>& nodes, std::vector<std::string>& names) {
  for (const NodeInfo& node : nodes) {
    names.push_back(node.name);
    for (const NodeInfo::Body& body : node.bodies) add_names(body.nodes, names);
  }
}

/// A turn in a line, for which the calling thread waits.
class Turn final : Line::Member {
 public:
  explicit Turn(Line& line) : line_(line) {
    line.refuse_own_operator();
    if (!line.enter(*this)) came_.wait();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { line_.leave(*this); }

 private:
  void take_turn() noexcept override { came_.finish(); }

  Line& line_;
  Event came_;
};

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph,
                         const CompileOptions& compile_options)
    : runtime(std::move(core)),
      options(compile_options),
      written(std::move(graph)),
      bound(ir::bind_custom_nodes(GraphAccess::ir(written), options.device)),
      line(bound ? std::make_shared<Line>() : nullptr),
      program(runtime, lower(source(), *runtime, options), options, false) {}

const ir::Graph& LoadedModel::source() const {
  return bound ? bound->graph : GraphAccess::ir(written);
}

NamedValues LoadedModel::states() const {
  NamedValues values;
  if (!bound) return values;
  const Turn turn(*line);
  for (const auto& state : bound->states) {
    values.add(state->name,
               runtime->transfer(state->value ? state->value : state->first->load(), Device()));
  }
  return values;
}

std::shared_ptr<const Program> LoadedModel::unoptimized() {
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
  return RuntimeAccess::model(std::make_shared<LoadedModel>(runtime, std::move(graph), options));
}

}  // namespace troupe::actors
