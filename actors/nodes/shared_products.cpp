#include "actors/nodes/shared_products.hpp"

#include <algorithm>

#include "actors/devices/compute_device.hpp"
#include "graph/ir/control.hpp"
#include "graph/ir/internal_ops.hpp"

namespace troupe::actors {
namespace {

/// A smaller product takes less time than meeting at it does.
constexpr std::size_t least_product_bytes = 32 << 10;
/// Smaller weights stay in a core's cache, from where each request can read them cheaply.
constexpr std::size_t least_model_bytes = 2 << 20;
/// On a GPU, requests that share give up their recordings. That costs the host some microseconds
/// for each node of each request, in which the GPU could read tens of megabytes.
constexpr std::size_t least_gpu_model_bytes = std::size_t{2} << 30;

/// Each sweep reads all of the weights. The more threads share the memory's speed, the more rows it
/// takes to hide that.
std::int64_t enough_requests(std::size_t threads) {
  return std::clamp<std::int64_t>(4 * static_cast<std::int64_t>(threads), 8, Sweep::most_rows);
}

bool is_convolution(const ir::Op& op) {
  return op.is<ops::Conv>() || op.is<ops::FusedConv>() || op.is<ops::ConvChain>() ||
         op.is<ops::QuantizedConv>();
}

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

/// The first few of `count` nodes after one, up to and with another. It wraps round, as a loop
/// does.
std::vector<std::size_t> nodes_between(std::size_t after, std::size_t last, std::size_t count) {
  constexpr std::size_t most = 32;
  std::vector<std::size_t> nodes;
  while (after != last && nodes.size() < most) nodes.push_back(after = (after + 1) % count);
  return nodes;
}

}  // namespace

std::unique_ptr<SharedProducts> SharedProducts::of(const Plan& plan, ThreadPool& threads) {
  if (threads.is_synchronous()) return nullptr;
  // A stepped pool is there to try orders of work, whether or not they pay.
  const bool takes_any = threads.is_stepped();
  auto shared = std::make_unique<SharedProducts>();
  shared->least_bytes_ = takes_any ? 0 : least_product_bytes;
  shared->add_products(plan, false, false, {});
  const std::size_t least =
      plan.device->as_gpu() != nullptr ? least_gpu_model_bytes : least_model_bytes;
  if (shared->weight_bytes_ < (takes_any ? 1 : least)) return nullptr;
  for (int thread = 0; thread < threads.count(); ++thread)
    shared->sweeps_.emplace_back(threads, *plan.device, shared->products_.size(),
                                 shared->weight_bytes_);
  return shared;
}

void SharedProducts::add_products(const Plan& plan, bool repeats, bool overlaps,
                                  const std::vector<bool>& is_serial) {
  std::vector<std::size_t> own;
  for (std::size_t index = 0; index < plan.nodes.size(); ++index) {
    const PlanNode& node = plan.nodes[index];
    const bool meets = overlaps || (!is_serial.empty() && !is_serial[index]);
    if (node.joint && node.joint->weight_bytes >= least_bytes_) {
      products_.emplace(&node, SharedProduct{*node.joint, products_.size(), repeats, meets});
      weight_bytes_ += node.joint->weight_bytes;
      own.push_back(index);
      loops_ = loops_ || repeats;
    }
    convolves_ = convolves_ || is_convolution(node.op);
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
  // In a short plan, the actors stay in the cache.
  for (std::size_t place = 0; place < own.size() && own.size() > 8; ++place) {
    const auto stretch = [&](std::size_t from) {
      return nodes_between(own[from % own.size()], own[(from + 1) % own.size()], plan.nodes.size());
    };
    SharedProduct& product = products_.at(&plan.nodes[own[place]]);
    product.soon = stretch(place + 1);
    product.later = stretch(place + 2);
  }
}

const SharedProduct* SharedProducts::find(const PlanNode& node) const {
  const auto found = products_.find(&node);
  return found != products_.end() ? &found->second : nullptr;
}

std::size_t SharedProducts::useful_requests() const {
  return convolves_ && !loops_ ? 0 : sweeps_.size() * enough_requests(sweeps_.size());
}

Sweep& SharedProducts::admit() {
  auto chosen = std::ranges::find_if(sweeps_, [&](const Sweep& sweep) {
    return sweep.requests() < enough_requests(sweeps_.size());
  });
  if (chosen == sweeps_.end()) chosen = std::ranges::min_element(sweeps_, {}, &Sweep::requests);
  chosen->admit();
  return *chosen;
}

}  // namespace troupe::actors
