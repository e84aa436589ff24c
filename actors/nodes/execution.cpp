#include "actors/nodes/execution.hpp"

#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Execution::Execution(const Gate& gate) : gate_(gate) {}
Execution::~Execution() = default;

const Execution* Execution::current() {
  const ExecutionUnit* const unit = ExecutionUnit::current();
  return unit != nullptr ? unit->visited() : nullptr;
}

Error Execution::why_stopped() const {
  switch (stop_reason_.load()) {
    case ErrorCode::cancelled: return {ErrorCode::cancelled, "the request was cancelled"};
    case ErrorCode::deadline_exceeded:
      return {ErrorCode::deadline_exceeded, "the request's deadline passed"};
    default: return gate_.why_closed();
  }
}

void Execution::note_caller() {
  caller_ = current();
  int depth = 0;
  require(!is_within([&](const Execution& /*outer*/) { return depth++ > deepest_reentry; }),
          "operators have called back into the runtime more than {} deep", deepest_reentry);
}

}  // namespace troupe::actors
