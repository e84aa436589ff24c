#include "actors/nodes/shared_products.hpp"

#include <algorithm>

#include "actors/devices/compute_device.hpp"
#include "graph/ir/control.hpp"

namespace troupe::actors {
namespace {

/// A smaller product takes less time than meeting at it does.
constexpr std::size_t least_product_bytes = 32 << 10;
/// Smaller weights stay in a core's cache, from where each request can read them cheaply.
constexpr std::size_t least_model_bytes = 2 << 20;
constexpr int enough_requests = 16;

/// For each node of a loop's body, whether it needs a value from the iteration before.
std::vector<bool> serial_nodes(const Plan& body, std::size_t carried) {
  std::vector<bool> is_serial(body.nodes.size() + 1);
  const auto follow = [&](const Routes& routes) {
    for (const Route& route : routes) is_serial[route.receiver] = true;
  };
  for (std::size_t input = 1; input <= carried; ++input) follow(body.entries[input]);
  for (std::size_t node = 0; node < body.nodes.size(); ++node) {
    if (is_serial[node]) follow(body.nodes[node].routes);
  }
  return is_serial;
}

}  // namespace

std::unique_ptr<SharedProducts> SharedProducts::of(const Plan& plan, ThreadPool& threads) {
  if (threads.is_synchronous() || plan.device->as_gpu() != nullptr) return nullptr;
  // A stepped pool is there to try orders of work, whether or not they pay.
  const bool takes_any = threads.is_stepped();
  auto shared = std::make_unique<SharedProducts>();
  shared->least_bytes_ = takes_any ? 0 : least_product_bytes;
  shared->add_products(plan, false, false, {});
  if (shared->weight_bytes_ < (takes_any ? 1 : least_model_bytes)) return nullptr;
  for (int thread = 0; thread < threads.count(); ++thread)
    shared->sweeps_.emplace_back(threads, *plan.device, shared->products_.size(),
                                 shared->weight_bytes_);
  return shared;
}

void SharedProducts::add_products(const Plan& plan, bool repeats, bool overlaps,
                                  const std::vector<bool>& is_serial) {
  for (std::size_t index = 0; index < plan.nodes.size(); ++index) {
    const PlanNode& node = plan.nodes[index];
    const bool meets = overlaps || (!is_serial.empty() && !is_serial[index]);
    if (node.joint && node.joint->weight_bytes >= least_bytes_) {
      products_.emplace(&node, SharedProduct{*node.joint, products_.size(), repeats, meets});
      weight_bytes_ += node.joint->weight_bytes;
    }
    for (const Plan& body : node.bodies) {
      if (!node.op.is<ops::Loop>()) {
        add_products(body, repeats, meets, {});
        continue;
      }
      const auto& loop = node.op.as<ops::Loop>();
      const bool has_window = (loop.window > 0 ? loop.window : body.loop_window) > 1;
      add_products(body, true, meets,
                   has_window ? serial_nodes(body, loop.carried) : std::vector<bool>());
    }
  }
}

const SharedProduct* SharedProducts::find(const PlanNode& node) const {
  const auto found = products_.find(&node);
  return found != products_.end() ? &found->second : nullptr;
}

Sweep& SharedProducts::admit() {
  auto chosen = std::ranges::find_if(
      sweeps_, [](const Sweep& sweep) { return sweep.requests() < enough_requests; });
  if (chosen == sweeps_.end()) chosen = std::ranges::min_element(sweeps_, {}, &Sweep::requests);
  chosen->admit();
  return *chosen;
}

}  // namespace troupe::actors
