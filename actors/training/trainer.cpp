#include <cmath>
#include <mutex>

#include "actors/model/handles.hpp"
#include "actors/model/loaded_model.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/training/checkpoint.hpp"
#include "actors/training/stepper.hpp"
#include "graph/builder/builder.hpp"
#include "graph/builder/weights.hpp"
#include "graph/training/variables.hpp"
#include "messaging/tensor/tensor_body.hpp"

namespace troupe {
namespace actors {
namespace {

class LocalStepper final : public Stepper {
 public:
  LocalStepper(const std::shared_ptr<RuntimeCore>& runtime, ir::TrainingStep& step,
               CompileOptions options)
      : output_count_(std::ssize(step.outputs)),
        model_(compile_on(runtime, GraphAccess::wrap(std::move(step.whole)),
                          (options.outputs_stay_on_device = true, options))) {}

  Outcome run(std::vector<Value> inputs, const RequestOptions& options) override {
    std::vector<Tensor> states;
    for (const NamedValue& state : model_.states()) states.push_back(state.value.tensor());
    try {
      const std::vector<Value> all = run_in_order(model_, std::move(inputs), options);
      return {{all.begin(), all.begin() + output_count_}, {all.begin() + output_count_, all.end()}};
    } catch (...) {
      RuntimeAccess::loaded(model_)->set_states(states);
      throw;
    }
  }

  const Model& model() const override { return model_; }

 private:
  const std::ptrdiff_t output_count_;
  const Model model_;
};

float checked_rate(float rate) {
  require(std::isfinite(rate) && rate >= 0, "the learning rate is {}, but must be 0 or more", rate);
  return rate;
}

Signature signature_of(const std::vector<ir::Terminal>& batch, Device device) {
  ir::Graph graph("");
  for (const ir::Terminal& input : batch) graph.add_input(input.port, input.fallback);
  return {graph, device};
}

}  // namespace

std::vector<Value> run_in_order(const Model& model, std::vector<Value> inputs,
                                const RequestOptions& options) {
  Inputs named;
  for (const Port& port : model.inputs()) named.add(port.name, std::move(inputs[named.size()]));
  std::vector<Value> outputs;
  for (NamedValue& output : model.run(std::move(named), options)) {
    outputs.push_back(std::move(output.value));
  }
  return outputs;
}

}  // namespace actors

/// A step only reads the variables. They change afterwards, all at once, if it has succeeded.
class Trainer::State : public ProcessBound {
 public:
  State(std::shared_ptr<actors::RuntimeCore> runtime, const ir::Graph& written,
        ir::TrainingStep step, const TrainOptions& options)
      : runtime_(std::move(runtime)),
        signature_(actors::signature_of(
            step.batch, options.compile.workers.empty() ? options.compile.device : Device())),
        outputs_(step.outputs),
        outputs_stay_(options.compile.outputs_stay_on_device),
        weight_count_(step.weight_count),
        now_{std::string(ir::name_of(options.optimizer)),
             0,
             options.seed,
             actors::checked_rate(std::visit([](const auto& each) { return each.learning_rate; },
                                             options.optimizer)),
             {}} {
    const actors::Gate::Pass pass = runtime_->enter();
    stepper = options.compile.workers.empty()
                  ? std::make_unique<actors::LocalStepper>(runtime_, step, options.compile)
                  : actors::make_team(runtime_, step, options.compile);
    // The graph is kept with blanks for the weights, so that their first values can be freed.
    ir::Replacements blanks;
    for (const auto& [name, type, constant] : step.variables) {
      names_.push_back(name);
      const Shape shape = type.shape.value_or(Shape());
      const auto zeros = [dtype = type.dtype, shape] { return Tensor::zeros(dtype, shape); };
      values_.push_back(constant ? constant->load() : zeros());
      if (!constant) continue;
      blanks[constant.get()] =
          blanks_.emplace_back(std::make_shared<ir::Constant>(type.dtype, shape, zeros));
    }
    written_ = ir::with_constants(written, blanks);
  }

  Outputs step(Inputs batch, const RequestOptions& options) {
    std::vector<Value> inputs = signature_.arrange(std::move(batch));
    const std::unique_lock turn = take_turn();
    add_state_to(inputs);
    actors::Stepper::Outcome outcome = stepper->run(std::move(inputs), options);
    Outputs outputs;
    for (Value& value : outcome.outputs) {
      if (value.is_tensor() && !outputs_stay_) value = runtime_->transfer(value.tensor(), Device());
      outputs.add(outputs_[outputs.size()].name, std::move(value));
    }
    const std::unique_lock lock = lock_briefly();
    ir::commit(values_, outcome.values);
    ++now_.steps;
    stepper->accept();
    return outputs;
  }

  /// With no tensors.
  actors::Checkpoint progress() {
    const std::unique_lock lock = lock_briefly();
    return now_;
  }

  void set_learning_rate(float rate) {
    const std::unique_lock lock = lock_briefly();
    now_.learning_rate = actors::checked_rate(rate);
  }

  NamedValues weights() { return on_host(snapshot(weight_count_).tensors); }

  Graph graph() {
    ir::Replacements current;
    for (const auto& [name, value] : weights()) {
      const ir::Constant* const blank = blanks_[current.size()].get();
      current[blank] = ir::make_constant(value.tensor());
    }
    return GraphAccess::wrap(ir::with_constants(written_, current));
  }

  void save(const std::filesystem::path& path) {
    require(path.extension() != ".onnx",
            "a checkpoint is not ONNX; write {} with graph().save, or choose another name",
            path.string());
    std::unique_lock turn = take_turn();
    actors::Checkpoint checkpoint = everything();
    turn.unlock();
    checkpoint.tensors = on_host(std::move(checkpoint.tensors));
    actors::write_checkpoint(path, checkpoint);
  }

  void restore(const std::filesystem::path& path) {
    const std::unique_lock turn = take_turn();
    actors::Checkpoint found = actors::read_checkpoint(path, everything());
    std::vector<Tensor> values;
    for (const NamedValue& each : std::exchange(found.tensors, {}))
      values.push_back(each.value.tensor());
    RuntimeAccess::loaded(stepper->model())->set_states(std::span(values).subspan(names_.size()));
    values.resize(names_.size());
    const std::unique_lock lock = lock_briefly();
    values_.swap(values);
    now_ = std::move(found);
    stepper->forget();
  }

  std::unique_ptr<actors::Stepper> stepper;

 private:
  // The child of a fork may read and save a trainer, unless the fork caught it holding a lock.

  std::unique_lock<std::mutex> lock_briefly() {
    if (!is_inherited()) return std::unique_lock(mutex_);
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) throw left_behind();
    return lock;
  }

  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock turn(stepping_, std::try_to_lock);
    if (turn) return turn;
    require_own_process();
    require(actors::Execution::current() == nullptr,
            "an operator cannot wait for a trainer that is in a step, which may be waiting for it");
    return actors::wait_for_lock(stepping_);
  }

  void add_state_to(std::vector<Value>& inputs) {
    const std::unique_lock lock = lock_briefly();
    // The odd factor keeps the steps of one seed apart from those of the next.
    const std::uint64_t key =
        now_.seed * 0xD1342543DE82EF95 + static_cast<std::uint64_t>(now_.steps);
    // The batch counts as one row, which a team may then divide.
    const Tensor one = Tensor::scalar(std::int64_t{1});
    inputs.insert(inputs.end(), {Tensor::scalar(now_.learning_rate), Tensor::scalar(now_.steps + 1),
                                 Tensor::scalar(static_cast<std::int64_t>(key)),
                                 Tensor::scalar(std::int64_t{0}), one, one, Tensor::scalar(1.0)});
    inputs.insert(inputs.end(), values_.begin(), values_.end());
  }

  /// With the first `count` variables.
  actors::Checkpoint snapshot(std::size_t count) {
    const std::unique_lock lock = lock_briefly();
    actors::Checkpoint checkpoint = now_;
    for (std::size_t index = 0; index < count; ++index) {
      checkpoint.tensors.add(names_[index], values_[index]);
    }
    return checkpoint;
  }

  /// With the states of custom operators last.
  actors::Checkpoint everything() {
    actors::Checkpoint checkpoint = snapshot(names_.size());
    ir::UniqueNames unique;
    for (const auto& [name, value] : stepper->model().states()) {
      checkpoint.tensors.add(unique("state/" + name), value);
    }
    return checkpoint;
  }

  NamedValues on_host(NamedValues tensors) const {
    for (auto& [name, value] : tensors) {
      if (!is_on_host(value.tensor())) value = runtime_->transfer(value.tensor(), Device());
    }
    return tensors;
  }

  const std::shared_ptr<actors::RuntimeCore> runtime_;
  const actors::Signature signature_;
  const std::vector<Port> outputs_;
  const bool outputs_stay_;
  const std::size_t weight_count_;
  std::vector<std::string> names_;
  ir::Graph written_{""};
  std::vector<ir::ConstantPtr> blanks_;

  /// Held for the whole of a step.
  std::mutex stepping_;
  /// Held briefly, for the rest.
  std::mutex mutex_;
  actors::Checkpoint now_;
  std::vector<Tensor> values_;
};

using actors::checked;
using actors::guarded;
using actors::unmoved;

Trainer::Trainer(const Runtime& runtime, const Graph& graph, const TrainOptions& options)
    : state_(guarded([&] {
        const ir::Graph& written = GraphAccess::ir(graph);
        const auto& core = RuntimeAccess::core(runtime);
        return std::make_shared<State>(
            core, written, ir::make_training_step(written, options, evaluator_on(*core)), options);
      })) {}

Outputs Trainer::step(Inputs batch, const RequestOptions& options) const {
  return guarded([&] { return checked(state_)->step(std::move(batch), options); });
}

std::int64_t Trainer::steps() const { return unmoved(state_)->progress().steps; }
float Trainer::learning_rate() const { return unmoved(state_)->progress().learning_rate; }
void Trainer::set_learning_rate(float rate) const { unmoved(state_)->set_learning_rate(rate); }

NamedValues Trainer::weights() const {
  return guarded([&] { return unmoved(state_)->weights(); });
}

Graph Trainer::graph() const {
  return guarded([&] { return unmoved(state_)->graph(); });
}

void Trainer::save(const std::filesystem::path& path) const {
  guarded([&] { unmoved(state_)->save(path); });
}

void Trainer::restore(const std::filesystem::path& path) const {
  guarded([&] { unmoved(state_)->restore(path); });
}

const std::vector<NodeInfo>& Trainer::actors() const {
  return unmoved(state_)->stepper->model().actors();
}

std::vector<std::string> Trainer::workers() const {
  return guarded([&] { return unmoved(state_)->stepper->workers(); });
}

}  // namespace troupe
