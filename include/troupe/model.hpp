#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "troupe/cluster.hpp"
#include "troupe/graph.hpp"
#include "troupe/observer.hpp"
#include "troupe/request.hpp"

namespace troupe {

namespace actors {
class LoadedModel;
}

/// A compiled graph. Copies share it, and any number of threads may use it at once. After its
/// runtime has been destroyed, every request ends with `shut_down`.
class Model {
 public:
  /// Runs one request and returns its outputs, or throws its error. The calling thread does the
  /// work itself if a compute slot is free.
  Outputs run(Inputs inputs, const RequestOptions& options = {}) const;

  /// Starts one request and returns at once. Every error arrives in the result: bad inputs too,
  /// and `overloaded` past `RuntimeOptions::queue_limit`.
  Pending submit(Inputs inputs, const RequestOptions& options = {}) const;

  Stream stream(const StreamOptions& options = {}) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  Device device() const;
  /// How many requests at once get the most work from it: one for each thread or worker, or several
  /// if its time goes into products that they can share.
  std::size_t concurrency() const;
  /// The nodes that are left after optimisation. In a request, each is one actor.
  const std::vector<NodeInfo>& actors() const;
  /// What its workers hold now. Empty for a model that has none.
  std::vector<ModelPart> placement() const;
  /// For a model on workers. It waits until the model has taken the worker into account, and throws
  /// if that cannot be reached. No request fails because of either call.
  void add_worker(const std::string& address) const;
  /// Waits until the model has left the worker. Throws if the others could not hold it.
  void remove_worker(const std::string& address) const;
  /// The graph as it was written, which another graph may `call`.
  const Graph& graph() const;

  /// The auxiliary states of its custom operators, on the CPU, under the names of their constants.
  /// It takes its turn among the requests.
  NamedValues states() const;

  // These apply to the requests that are made afterwards.

  /// Shows `callback` the tensors of every node as it was written, so a request that is monitored
  /// runs unoptimised. It replaces the model's last monitor; an empty one only removes that. A
  /// model on workers cannot be monitored.
  void monitor(Monitor callback, const MonitorOptions& options = {}) const;

  /// Has `observer` see each request as a whole.
  ObserverHandle attach(std::shared_ptr<Observer> observer) const;
  /// Has it see each run of the nodes of this name, in bodies too. If optimisation left none of
  /// them, requests run unoptimised while it is attached.
  ObserverHandle attach(std::shared_ptr<Observer> observer, const std::string& node) const;
  /// Gives the observer back, or null for a handle that is not one of this model's.
  std::shared_ptr<Observer> detach(ObserverHandle handle) const;

 private:
  friend struct RuntimeAccess;
  explicit Model(std::shared_ptr<actors::LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<actors::LoadedModel> loaded_;
};

}  // namespace troupe
