#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "actors/nodes/plan.hpp"
#include "actors/nodes/sweep.hpp"

namespace troupe::actors {

/// The products of a model that its frames can have computed together, and the sweeps that do so.
///
/// A few requests share one sweep, whose products spread over the threads. Once a sweep has enough
/// rows to hide the reading of weights, newcomers start another. Each then keeps to a thread, and
/// its frames stay in that core's cache.
class SharedProducts {
 public:
  /// Null if the plan has too little to share.
  static std::unique_ptr<SharedProducts> of(const Plan& plan, ThreadPool& threads);

  /// Null if that node always runs alone.
  const SharedProduct* find(const PlanNode& node) const;

  /// The sweep for a new request, which must be dismissed from it when it ends.
  Sweep& admit();
  /// How many requests give every sweep enough. It is 0 if the model's time goes into convolutions.
  std::size_t useful_requests() const;

 private:
  /// `overlaps` says whether one request may have several frames at each node of the plan, and
  /// `is_serial`, unless it is empty, at which nodes it cannot otherwise.
  void add_products(const Plan& plan, bool repeats, bool overlaps,
                    const std::vector<bool>& is_serial);

  std::size_t least_bytes_ = 0;
  std::unordered_map<const PlanNode*, SharedProduct> products_;
  std::size_t weight_bytes_ = 0;
  bool convolves_ = false;
  bool loops_ = false;
  std::deque<Sweep> sweeps_;
};

}  // namespace troupe::actors
