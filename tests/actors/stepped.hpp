#pragma once

#include "actors/model/runtime_core.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

/// A runtime in which nothing happens until the test runs a job or moves the clock.
struct Stepped {
  explicit Stepped(const RuntimeOptions& options = {.threads = 1})
      : runtime(RuntimeAccess::make(options, actors::Drive::stepped)),
        core(RuntimeAccess::core(runtime)) {}

  actors::ThreadPool& jobs() const { return core->cpu().threads; }

  /// Runs jobs and supervisors until none has anything to do.
  void settle() const { core->settle(); }

  /// Runs only the supervisors, as if every compute thread were busy.
  void advance(std::chrono::nanoseconds time) const {
    for (const std::chrono::nanoseconds step : {std::chrono::nanoseconds(0), time}) {
      core->control.advance(step);
      while (core->control.step()) {
      }
    }
  }

  Runtime runtime;
  std::shared_ptr<actors::RuntimeCore> core;
};

/// Takes "ids", and gives "rows": ten times each id, which must be below 3.
inline Graph lookup_graph() {
  Graph graph;
  const Symbol ids = graph.input("ids", DType::int64, {dynamic});
  const Symbol picked = graph.add(ops::Gather{}, graph.constant(floats({0, -10, -20})), ids);
  graph.output("rows", graph.add(ops::Neg{}, picked));
  return graph;
}

inline Inputs id(std::int64_t value) { return {{"ids", integers({value})}}; }

}  // namespace troupe::test
