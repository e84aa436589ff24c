#pragma once

#include <memory>
#include <vector>

#include "graph/training/step.hpp"

namespace troupe::actors {

class RuntimeCore;

/// Runs the steps of a trainer, one at a time, and keeps none of their results.
class Stepper {
 public:
  struct Outcome {
    std::vector<Value> outputs;
    /// The new value of each variable.
    std::vector<Value> values;
  };

  virtual ~Stepper() = default;

  /// `inputs` are those of the step's graph.
  virtual Outcome run(std::vector<Value> inputs, const RequestOptions& options) = 0;
  /// The last outcome has been committed.
  virtual void accept() noexcept {}
  /// The variables have changed in some other way.
  virtual void forget() noexcept {}

  /// What runs in this process.
  virtual const Model& model() const = 0;
  virtual std::vector<std::string> workers() const { return {}; }
};

/// Runs a model on values in the order of its inputs, and returns those of its outputs.
std::vector<Value> run_in_order(const Model& model, std::vector<Value> inputs,
                                const RequestOptions& options);

/// Has the workers of `options` share each batch. The caller holds a pass of the runtime's gate.
std::unique_ptr<Stepper> make_team(const std::shared_ptr<RuntimeCore>& runtime,
                                   ir::TrainingStep& step, const CompileOptions& options);

}  // namespace troupe::actors
