#pragma once

#include <array>

#include "actors/nodes/recorded/recorded_body.hpp"

namespace troupe::actors {

/// The CachedAttention nodes of a region whose caches come straight from its inputs and go straight
/// to its outputs. A recording neither copies such caches nor depends on their lengths. They grow
/// before each launch, and its kernels read from a layout where they are.
class PassingCaches {
 public:
  explicit PassingCaches(const Plan& body);

  /// In the order of the plan.
  std::vector<const PlanNode*> nodes() const;
  /// The region's inputs as a recording sees them: without those caches' positions, and with zeros
  /// for their lengths. Those are all on the host.
  std::vector<Tensor> without_lengths(std::vector<Tensor> inputs) const;
  /// Makes room in the caches and sets them among `outputs`. Returns the copies that tell the
  /// recording of them.
  std::vector<kernels::Copy> grow(Submission& submission, const RecordedBody& recorded,
                                  std::span<const Tensor> inputs, std::span<Value> outputs) const;

 private:
  struct Layer {
    const PlanNode* node;
    /// The region's inputs that are the node's last four, and its outputs that are the last two.
    std::array<std::size_t, 4> inputs;
    std::array<std::size_t, 2> outputs;
  };

  std::vector<Layer> layers_;
};

}  // namespace troupe::actors
