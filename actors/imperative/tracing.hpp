#pragma once

#include <map>

#include "actors/imperative/call.hpp"
#include "actors/imperative/cell.hpp"

namespace troupe::actors {

/// While the lambdas of imperative control flow run, their thread's calls become nodes of a graph.
/// That graph then runs as one call.
class Tracing {
 public:
  /// `home` says where it will run.
  explicit Tracing(Array home);
  ~Tracing() { close(); }

  /// The calling thread's, or null.
  static Tracing* current();

  Graph& graph() { return graph_; }
  /// An array from outside becomes an input of the graph, or a constant if it is small and at hand.
  Symbols symbols_of(const Arrays& arrays);
  /// New arrays of the innermost body.
  Arrays arrays_of(const Symbols& symbols) const;

  void add(const Call& call);
  Array snapshot(const Array& array);

  /// Ends the tracing, and issues the graph with these outputs.
  Arrays run(const Symbols& results);

 private:
  Symbol symbol_of(const Array& array);
  void close();

  const Array home_;
  Graph graph_;
  /// The values of the graph's inputs.
  Arrays inputs_;
  /// By their values, and by their slots in any recording.
  std::map<std::pair<const Version*, std::optional<std::size_t>>, Symbol> captured_;
  /// Keeps the keys of `captured_` from being reused.
  std::vector<VersionPtr> versions_;
  /// An operator that runs on this thread meanwhile has another unit, and is not traced.
  const ExecutionUnit* const unit_;
  Tracing* const outer_;
};

}  // namespace troupe::actors
