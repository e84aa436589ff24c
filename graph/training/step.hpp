#pragma once

// One step of training, as a graph with no state: the variables go in, and their new values come
// out.

#include <string>
#include <vector>

#include "graph/ir/ir.hpp"
#include "graph/training/batch_splitter.hpp"
#include "troupe/training.hpp"

namespace troupe::ir {

struct Variable {
  std::string name;
  Type type;
  /// What it is in the written graph. Null for a state of the optimiser, which starts as zeros.
  ConstantPtr constant{};
};

/// The inputs that come between a step's batch and its variables. All are scalars.
struct StepInput {
  enum Index : std::uint8_t {
    learning_rate,
    /// From 1.
    number,
    /// For Dropout.
    key,
    /// The members of `ShareOfBatch`.
    first_row,
    rows,
    all_rows,
    fraction,
    count,
  };
};

/// Its variables are those of the model, and then the optimiser's states. Each of the model's has a
/// **change**: its gradient, or for a statistic its new value. A new value that is `row_sparse`
/// holds only the rows that differ.
struct TrainingStep {
  std::vector<Variable> variables;
  /// How many of them are the model's.
  std::size_t weight_count = 0;
  /// What the application passes and gets.
  std::vector<Terminal> batch;
  std::vector<Port> outputs;
  /// Null unless there are workers.
  std::unique_ptr<BatchSplitter> splitter;

  /// (batch, step inputs, variables) to (outputs, new values). For workers, it sums the changes
  /// over them, and gives those too, before the new values.
  Graph whole{""};
  /// (learning rate, number, variables, changes) to new values.
  Graph update{""};
};

TrainingStep make_training_step(const Graph& written, const TrainOptions& options,
                                const Evaluator& evaluate);

/// Such as "adam".
std::string_view name_of(const Optimizer& optimizer);

}  // namespace troupe::ir
