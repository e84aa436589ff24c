#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "troupe/graph.hpp"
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

  /// Starts one request and returns at once. Every error, bad inputs too, arrives in the result.
  Pending submit(Inputs inputs, const RequestOptions& options = {}) const;

  Stream stream(const StreamOptions& options = {}) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  Device device() const;
  /// The nodes that are left after optimisation. In a request, each is one actor.
  const std::vector<NodeInfo>& actors() const;
  /// The graph as it was written, which another graph may `call`.
  const Graph& graph() const;

 private:
  friend struct RuntimeAccess;
  explicit Model(std::shared_ptr<actors::LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<actors::LoadedModel> loaded_;
};

}  // namespace troupe
