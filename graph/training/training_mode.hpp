#pragma once

#include <unordered_map>
#include <vector>

#include "graph/ir/term.hpp"
#include "graph/training/batch_splitter.hpp"

namespace troupe::ir {

/// What a graph reads in training that it does not otherwise.
struct TrainingValues {
  /// What stands for each constant that changes.
  std::unordered_map<const Constant*, Edge*> variables;
  /// A scalar of int64 that is new for each step. Null for no Dropout.
  Edge* key;
  /// If workers share the batch, the members of this one's `ShareOfBatch`, and the nodes that need
  /// them.
  Edges share;
  CrossingNodes crossings;
};

/// The running means and variances of a BatchNormalization, if they are constants.
std::vector<ConstantPtr> statistics_of(const Node& node);

/// Copies the nodes of `written` as they are in training, reading `arguments`, and returns its
/// outputs. Afterwards, the variables of running statistics are their new values.
Edges add_in_training_mode(Graph& target, const Graph& written, const Edges& arguments,
                           TrainingValues& values);

}  // namespace troupe::ir
