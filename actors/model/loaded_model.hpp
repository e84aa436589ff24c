#pragma once

#include "actors/model/program.hpp"
#include "actors/nodes/affinity.hpp"
#include "actors/nodes/line.hpp"
#include "actors/nodes/observing/watchers.hpp"
#include "actors/scheduler/fair_shares.hpp"
#include "graph/custom/binding.hpp"

namespace troupe::actors {

/// What a `Model` is a handle to. Its requests hold it too, so dropping the handle stops nothing.
class LoadedModel : public ProcessBound {
 public:
  /// What a model on workers runs here.
  struct Deployed {
    std::shared_ptr<Deployment> deployment;
    ir::Graph graph;
    int width;
  };

  // The caller of each holds a pass of the runtime's gate.
  LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph, CompileOptions options);
  LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph, CompileOptions options,
              Deployed deployed);

  /// For a stream. Null unless the model has state on workers.
  std::shared_ptr<Affinity> new_affinity() const;
  /// For a stream that is to have a state of its own. Null if the model has none.
  std::shared_ptr<Affinity> new_state() const;
  std::vector<ModelPart> placement() const;
  /// As `Model::concurrency`.
  std::size_t concurrency() const;
  /// Calls `change` with its deployment, and throws if it has none.
  void change_workers(FunctionRef<void(Deployment&)> change) const;
  /// Fetches those of a request's inputs that are on workers, unless its own can use them there.
  void fetch_residents(std::span<Value> inputs) const;
  NamedValues states() const;
  /// In the same order, for a model that has no workers. It sets all of them or none.
  void set_states(std::span<const Tensor> values) const;
  void monitor(Monitor callback, const MonitorOptions& settings);
  ObserverHandle observe_node(std::shared_ptr<Observer> observer, const std::string& node);

  const std::shared_ptr<RuntimeCore> runtime;
  const CompileOptions options;
  const Graph written;
  /// Null unless it has workers.
  const std::shared_ptr<Deployment> deployment;
  /// How many requests at once keep it busy.
  const int width;
  const Account account = FairShares::open_account();
  /// Each is null unless it has a stateful node. Then it has the first if that is here, and the
  /// last, for requests outside a stream, if it is on workers.
  const std::optional<ir::BoundGraph> bound;
  const std::shared_ptr<Line> line;
  const std::shared_ptr<Affinity> affinity;
  /// For requests that have no other line. Null unless `max_blocking` applies.
  const std::shared_ptr<Line> entrance;
  const Program program;
  Watchers watchers;
  /// Its unfinished requests from `Model::submit`.
  std::atomic<std::size_t> queued = 0;

 private:
  const ir::Graph& source() const;
  /// Has a node for each one that was written. It lasts while something that needs it is attached.
  std::shared_ptr<const Program> unoptimized();

  std::mutex unoptimized_mutex_;
  std::weak_ptr<const Program> unoptimized_;
};

Model compile_on(const std::shared_ptr<RuntimeCore>& runtime, Graph graph,
                 const CompileOptions& options);
/// The same for what `Graph::load` reads, but with one pass over the weights rather than two.
Model load_on(const std::shared_ptr<RuntimeCore>& runtime, const std::filesystem::path& path,
              const CompileOptions& options);

}  // namespace troupe::actors
