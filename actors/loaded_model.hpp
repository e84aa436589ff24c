#pragma once

#include "actors/line.hpp"
#include "actors/observing/watchers.hpp"
#include "actors/program.hpp"
#include "graph/custom/binding.hpp"

namespace troupe::actors {

/// What a `Model` is a handle to. Its requests hold it too, so dropping the handle stops nothing.
class LoadedModel {
 public:
  /// The caller holds a pass of the runtime's gate.
  LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph, const CompileOptions& options);

  NamedValues states() const;
  void monitor(Monitor callback, const MonitorOptions& settings);
  ObserverHandle observe_node(std::shared_ptr<Observer> observer, const std::string& node);

  const std::shared_ptr<RuntimeCore> runtime;
  const CompileOptions options;
  const Graph written;
  /// Both are null unless it has a stateful node.
  const std::optional<ir::BoundGraph> bound;
  const std::shared_ptr<Line> line;
  const Program program;
  Watchers watchers;

 private:
  const ir::Graph& source() const;
  /// Has a node for each one that was written. It lasts while something that needs it is attached.
  std::shared_ptr<const Program> unoptimized();

  std::mutex unoptimized_mutex_;
  std::weak_ptr<const Program> unoptimized_;
};

Model compile_on(const std::shared_ptr<RuntimeCore>& runtime, Graph graph,
                 const CompileOptions& options);

}  // namespace troupe::actors
