#pragma once

#include "graph/ir/term.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::ir {

/// Which part of a batch a worker has. All are scalars.
struct ShareOfBatch {
  /// Of int64: where it starts, how many rows it has, and how many the batch has.
  Term first_row;
  Term rows;
  Term all_rows;
  /// Of float64. It is 0 for a worker whose rows another has too.
  Term fraction;
};

/// Formulas by which workers that each have a share of `x` find what the whole of it would give.
class WholeBatch {
 public:
  /// Its AllReduce nodes and their gradients have the tags from `first_tag` on.
  explicit WholeBatch(std::int64_t first_tag) : next_tag_(first_tag) {}

  /// Whether it is a reduction that `reduce` takes.
  static bool can_reduce(const Node& node);
  /// For such a node whose axes include the batch's, or a Cast of a number of examples.
  Term reduce(const Node& node, const Terms& inputs, const ShareOfBatch& share);
  /// All five outputs.
  Terms batch_norm(const ops::BatchNormalization& op, const Terms& inputs,
                   const ShareOfBatch& share);
  /// A DropoutMask for `x`, which has the examples along `axis`.
  static Term dropout_mask(Term x, std::int64_t axis, Term key, Term ratio,
                           const ShareOfBatch& share);

 private:
  Term sum_over_workers(Term part, const ShareOfBatch& share);
  Term mean_over_workers(Term mean, const ShareOfBatch& share);

  std::int64_t next_tag_;
};

}  // namespace troupe::ir
