#pragma once

// Whether workers can each take a share of a batch, and still find what one process would.

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "graph/batching/pairing.hpp"
#include "graph/passes/passes.hpp"
#include "troupe/training.hpp"

namespace troupe::ir {

/// The nodes that must take account of the other shares, each with the axis of its first input
/// along which the examples lie. `WholeBatch` has what they become.
using CrossingNodes = std::unordered_map<const Node*, std::size_t>;

/// How a batch is shared.
struct Cut {
  /// Why it cannot be, if there is more than one example.
  std::string obstacle{};
  /// How many examples there are to share, or 0 if one worker must take them all.
  std::int64_t rows = 0;
  /// For each input, the axis to cut, or none if every worker gets it whole.
  std::vector<std::optional<std::size_t>> axes{};
  /// For each output, how the workers' are joined, or none if they are all the same.
  std::vector<std::optional<Stacking>> outputs{};
};

/// Follows the examples through a graph in training mode. Every node must keep them apart, but for
/// sums and means over the batch, its size, and BatchNormalization.
class BatchSplitter {
 public:
  using Constants = std::unordered_set<const Constant*>;

  /// It plans for typical shapes. `variables` are the constants that training changes. Throws if
  /// the batch axes that are declared do not fit.
  BatchSplitter(const Graph& written, const Constants& variables, const TrainOptions& options,
                Evaluator evaluate);

  /// Why no batch can be shared, or "".
  const std::string& obstacle() const { return plan_.cut.obstacle; }
  /// Those of `written`.
  const CrossingNodes& crossing_nodes() const { return written_crossings_; }

  /// For a batch of these types. It has an obstacle unless the plan holds for them.
  Cut cut(std::span<const Type> batch) const;

 private:
  using Axes = std::vector<std::optional<std::size_t>>;
  struct Plan {
    Cut cut;
    CrossingNodes crossings{};
  };

  Plan plan_typical(const Axes& axes, const Inputs& samples) const;
  Pairings paired_inputs(const Axes& axes, std::span<const Type> batch) const;
  Plan trace(const Axes& axes, std::span<const Type> batch) const;
  /// Adds to `written_crossings_`.
  void translate(const Graph& written, const Graph& copy);

  /// It has blanks for the variables, so that nothing is concluded from their first values.
  Graph graph_{""};
  Constants blanks_;
  std::vector<Port> batch_;
  Evaluator evaluate_;
  bool trusts_custom_operators_;
  Plan plan_;
  CrossingNodes written_crossings_;
};

}  // namespace troupe::ir
