#pragma once

#include <map>
#include <string>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// Runs a pass and verifies its result. `name` completes "the pass that". Without `has_work` it
/// only tells the log, since a pass takes time for every node.
void run_pass(Graph& graph, std::string_view name, FunctionRef<void(Graph&)> pass,
              bool has_work = true);

/// While it lasts, it counts the graphs that each pass changes on this thread.
class PassLog {
 public:
  /// By name, for every pass that has had its turn.
  using Changes = std::map<std::string, int>;

  explicit PassLog(Changes& changes);
  PassLog(const PassLog&) = delete;
  PassLog& operator=(const PassLog&) = delete;
  ~PassLog();

 private:
  Changes* outer_;
};

}  // namespace troupe::ir
