#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/ir/inference.hpp"
#include "kernels/context.hpp"

namespace troupe::kernels {

class Call;

/// Computes the outputs. It belongs to one node actor, so it may keep state between calls.
using Step = std::function<void(Call&)>;
/// Prepares a step for the call's dtypes, shapes and strides, and for the values that its shape
/// rule read. Every frame shares it, so it must be safe to call from several threads.
using Kernel = std::function<Step(Call&)>;

/// Computes the calls of several frames in one pass over the weights. Each gets the bits that its
/// own step would give it. Every frame shares it.
struct JointKernel {
  std::size_t weight_bytes;
  /// How many rows a prepared call brings to the weights, or 0 if it must run alone.
  std::function<std::int64_t(const Call&)> rows;
  /// Takes the place of their steps. It changes no input, so each can run alone if it throws.
  std::function<void(std::span<Call* const>)> run;
};

/// One node's inputs and outputs, and the step that is prepared for them. It is reused from request
/// to request, and prepares again only when the inputs differ in a way that matters.
///
/// A CPU kernel that does arithmetic never sees floats under 32 bits, unless it `reads_halves`:
/// they are widened for it. Any kernel's outputs are converted to the declared dtypes, and none
/// runs if they are all empty. A sparse input is no tensor to `has` and `input`, and has the node
/// prepared anew on every run. None of this applies to an operator on values of any kind, whose
/// kernel gets them as they are.
class Call {
 public:
  /// `constants` has an entry for each input, which is null unless it is the same for every run.
  Call(const ir::Op& op, const Kernel& kernel, const Context& context,
       std::span<const Tensor> constants, std::size_t output_count);

  // For the executor.

  /// Binds an input for the next run.
  void set_input(std::size_t index, Value value) { inputs_[index] = std::move(value); }
  /// Offers memory for the first output of the next run. A kernel takes it if it fits.
  void set_destination(Tensor destination) { destination_ = std::move(destination); }
  /// Gets ready to run on the bound inputs, and says whether that took a new step.
  bool prepare();
  /// Computes the outputs and lets go of the inputs. If this or `prepare` throws, call `clear`.
  void run();
  /// Does the rest of that, once a `JointKernel` has set the outputs.
  void finish();
  std::span<Value> outputs() { return outputs_; }
  void clear();
  /// Has the CPU fetch what a run reads of it. Another thread may be running it.
  void prefetch() const;
  /// The inputs that are bound now.
  std::vector<ir::Fact> facts() const;
  /// The name of the algorithm that is prepared, or "" if the kernel has no table of them.
  std::string_view algorithm() const { return algorithm_; }

  // For kernels.

  template <class T>
  const T& op() const {
    return op_.as<T>();
  }
  const Context& context() const { return context_; }
  /// The types that the shape rule saw, and the values that it read.
  const ir::Inference& inference() const;
  /// `name` must last for ever.
  void set_algorithm(std::string_view name) { algorithm_ = name; }

  /// Keeps the step that is being prepared when this input changes only in its strides and its
  /// length along `axis`. The step must then check that length itself.
  void let_grow(std::size_t input, std::uint8_t axis) { expected_[input].growing_axis = axis; }

  std::size_t input_count() const { return inputs_.size(); }
  bool has(std::size_t index) const { return index < inputs_.size() && inputs_[index].is_tensor(); }
  const Value& value(std::size_t index) const { return inputs_[index]; }
  /// If `is_sole_owner` holds for it, a CPU kernel may overwrite it and make it an output.
  const Tensor& input(std::size_t index) const { return inputs_[index].tensor(); }
  /// Moves an input out, so that a sole owner stays one. A constant is only copied.
  Value take(std::size_t index);

  std::size_t output_count() const { return outputs_.size(); }
  DType output_dtype(std::size_t index = 0) const { return forecasts_[index].dtype; }
  const Shape& output_shape(std::size_t index = 0) const;
  /// Allocates an output, contiguous or with the given dense strides.
  const Tensor& output(std::size_t index = 0);
  const Tensor& output(std::size_t index, const Strides& strides);
  /// Whether `output(0, strides)` would give memory that the executor has offered. The result then
  /// need not be copied there later, which beats overwriting an input.
  bool has_destination(const Strides& strides) const;
  /// Does nothing for an optional output that the node lacks.
  void set_output(std::size_t index, Value value);
  /// Makes the first output of an input that the kernel has overwritten as its sole owner.
  void pass_on(std::size_t input) { outputs_[0] = std::move(inputs_[input]); }

 private:
  /// What the step was prepared for, of one input.
  struct Expectation {
    bool is_met_by(const Tensor& given) const;

    DType dtype = DType::undefined;
    std::optional<std::uint8_t> growing_axis{};
    /// Null unless the shape rule read it.
    Tensor value{};
    Shape shape{};
    Strides strides{};
  };

  /// What the shape rule said of one output.
  struct Forecast {
    /// That of the node, and that of the kernel, whose inputs may have been widened.
    DType declared = DType::undefined;
    DType dtype = DType::undefined;
    std::optional<Shape> shape{};
  };

  bool is_prepared() const;
  void make_step();
  bool needs_widening(DType dtype) const;
  bool needs_gathering(std::size_t index, const Tensor& input) const;
  /// Brings the inputs into the dtypes and layout that the kernel accepts.
  void adapt_inputs();
  void release_inputs();

  const ir::Op& op_;
  const Kernel& kernel_;
  const Context& context_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  Tensor destination_;
  /// The inputs that are not constant.
  std::vector<std::size_t> varying_;
  /// Inputs as they were given, while adapted copies take their places.
  std::vector<std::pair<std::size_t, Value>> set_aside_;

  std::vector<Expectation> expected_;
  std::vector<Forecast> forecasts_;
  Step step_;
  bool adapts_ = false;
  /// Whether the operator is one on values of any kind.
  bool takes_any_values_;
  // The rest is seldom read, so it comes last.
  std::string_view algorithm_;
  std::optional<ir::Inference> inference_;
};

}  // namespace troupe::kernels
