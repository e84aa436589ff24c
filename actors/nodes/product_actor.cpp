#include "actors/nodes/product_actor.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/nodes/shared_products.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

ProductActor::ProductActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : KernelActor(config, frame, node), share_{*this, call, frame, nullptr} {
  if (const SharedProducts* const all = frame.pool().shared_products())
    share_.product = all->find(node);
}

Sweep* ProductActor::sweep() const { return frame().execution().ticket.sweep; }

bool ProductActor::has_company() const {
  return share_.product != nullptr && sweep() != nullptr &&
         (share_.product->overlaps || sweep()->requests() > 1);
}

void ProductActor::fire(ExecutionUnit& unit) noexcept {
  if (std::exchange(is_waiting_, false)) return resume_served(unit);
  if (!has_company()) return KernelActor::fire(unit);
  Payload ending = take_inputs(unit);
  bool is_new = false;
  attempt(ending, [&] {
    await_inputs();
    is_new = call.prepare();
  });
  if (ending.has_value() && joins(unit)) return;
  attempt(ending, [&] {
    await_inputs();
    run_timed(is_new, [&] { call.run(); });
  });
  unit.note_time(cost);
  unit.charge_wakes_to(*this);
  pass_on(ending, unit);
}

bool ProductActor::joins(ExecutionUnit& unit) noexcept {
  share_.rows = share_.product->kernel.rows(call);
  share_.served_rows = 0;
  if (share_.rows == 0 || share_.rows > Sweep::most_own_rows) return false;
  // It must not hold a stream while it waits.
  device_.finish();
  is_waiting_ = true;
  if (sweep()->join(share_, unit)) return true;
  is_waiting_ = false;
  return false;
}

void ProductActor::look_ahead() const {
  const std::span<NodeActor* const> nodes = frame().nodes();
  for (const std::size_t node : share_.product->later) troupe::prefetch(nodes[node], sizeof *this);
  for (const std::size_t node : share_.product->soon) nodes[node]->prefetch();
}

void ProductActor::resume_served(ExecutionUnit& unit) noexcept {
  sweep()->leave();
  look_ahead();
  // All that it does when it is woken is to join, which is not worth handing to another thread.
  cost = worth_timing;
  cost_after = {};
  observe(unit);
  if (probe() != nullptr) probe()->note_shared_rows(share_.served_rows);
  Payload ending;
  attempt(ending, [&] {
    await_inputs();
    if (share_.served_rows == 0) return call.run();
    device_.adopt(call.outputs()[0]);
    call.finish();
  });
  pass_on(ending, unit);
}

}  // namespace troupe::actors
