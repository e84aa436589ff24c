#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "actors/pipeline/batching/batcher.hpp"
#include "graph/ir/ir.hpp"

namespace troupe::actors {

/// Sees to it that an item's result in a batch is its result alone. It asks the graph once for each
/// size of batch and shape of item. What the graph cannot tell, the effect of padding and of custom
/// operators, it has the stage check against items run alone. Any thread may use it.
class BatchGuard {
 public:
  /// An item whose result in a batch is to be compared with its result alone.
  struct Check {
    std::size_t row;
    /// What agreement is evidence for. Of a batch's checks, only one has each.
    std::optional<std::size_t> profile;
  };
  using Checks = std::vector<Check>;

  /// The caller holds a pass of the runtime's gate.
  BatchGuard(std::string stage, const Model& model, const Batcher& batcher, Inputs constants);

  /// What runs batches of several items. It differs from the stage's if that quantises dynamically.
  const Model& batch_model() const { return batch_model_; }
  /// Whether items of unequal lengths may still share a batch.
  bool pads() const { return pads_; }
  bool has_refused_any() const { return has_refused_any_; }
  /// Whether items with this `Batcher::group_of`, unpadded, are known to run singly.
  bool has_refused(std::size_t group) const;

  /// For two items or more. Nothing if they must run singly.
  std::optional<Checks> admit(std::span<const Arguments> items, const kernels::Context& context);
  /// Says whether an item's outputs agree, and learns from it.
  bool agrees(std::span<const Arguments> items, const Check& check, std::span<const Value> batched,
              const Outputs& alone);

 private:
  enum class Verdict : std::uint8_t { refused, proven, assumed };

  Verdict verdict_on(const std::vector<Type>& types, std::int64_t count,
                     const kernels::Context& context);
  Verdict judge(const std::vector<Type>& types, std::int64_t count,
                const kernels::Context& context);
  Checks checks_for(std::span<const Arguments> items, const std::vector<Type>& types,
                    bool is_assumed) const;
  void stop_padding(std::string_view reason);
  /// Logs each reason once.
  void explain(std::string_view decision, std::string_view reason);

  const std::string stage_;
  const Model model_;
  const Batcher& batcher_;
  const Inputs constants_;
  const Model batch_model_;
  const std::shared_ptr<const ir::Graph> traced_;
  /// Whether agreement can be told from chance, as it cannot between classes or tokens.
  const bool has_real_outputs_;
  std::atomic<bool> pads_ = true;
  std::atomic<bool> has_refused_any_ = false;
  std::atomic<bool> has_refused_all_ = false;

  mutable std::mutex mutex_;
  /// By the size of the batch and the types of an item.
  std::map<std::vector<std::int64_t>, Verdict> verdicts_;
  std::set<std::size_t> refused_groups_;
  /// How many batches have agreed, by profile.
  std::map<std::size_t, int> agreements_;
  std::set<std::string> explained_;
};

}  // namespace troupe::actors
