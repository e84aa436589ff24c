// Imperative calls of custom operators, forward and backward.

#include <algorithm>

#include "actors/imperative/call.hpp"
#include "actors/imperative/cell.hpp"
#include "actors/imperative/recorder.hpp"
#include "actors/imperative/tracing.hpp"
#include "graph/custom/node.hpp"

namespace troupe {
namespace {

using ops::CustomNode;
using Form = CustomNode::Form;

/// Has each of the node's outputs that is also among `inputs` written in place.
void find_sharing(CustomNode& node, std::span<const Array> inputs, std::span<const Array> outputs) {
  node.written.resize(node.written_count());
  for (std::size_t index = 0; index < node.written.size(); ++index) {
    const auto shared = std::ranges::find_if(inputs, [&](const Array& input) {
      return input && ArrayAccess::same(input, outputs[index]);
    });
    if (shared != inputs.end() && node.written[index].request == WriteRequest::write) {
      node.written[index] = {WriteRequest::inplace,
                             static_cast<std::size_t>(shared - inputs.begin())};
    }
  }
}

/// Returns the operator's own outputs, and then the states and any object.
Arrays perform_forward(const actors::Call& call, Form form) {
  auto node = call.op.as<CustomNode>();
  const std::string& name = node.definition->name;
  const std::size_t input_count = node.argument_count() + node.state_count();
  require(call.inputs.size() == input_count, "{}: it has {} inputs, but needs {}", name,
          call.inputs.size(), input_count);
  require(call.outputs.size() == node.output_count(), "{}: it has {} outputs, but needs {}", name,
          call.outputs.size(), node.output_count());
  node.form = form;
  find_sharing(node, call.inputs.first(node.argument_count()), call.outputs);

  Arrays outputs(call.outputs.begin(), call.outputs.end());
  const std::span<const Array> states = call.inputs.last(node.state_count());
  outputs.insert(outputs.end(), states.begin(), states.end());
  if (form == Form::training_call) outputs.emplace_back();
  actors::perform({ir::custom_op(std::move(node)).with_options_of(call.op), call.inputs, outputs,
                   call.name, call.place});
  return outputs;
}

/// A forward call in training mode, with what its backward will read.
class TrainingCall {
 public:
  /// Fills in the null outputs of `call`.
  explicit TrainingCall(const actors::Call& call) : op_(call.op) {
    const auto& node = op_.as<CustomNode>();
    const auto reads = [&](std::size_t tensor) { return node.definition->depends_on(tensor); };
    // Backward must see these values, whatever is written to the arrays in between.
    for (const Array& input : call.inputs) {
      const std::size_t index = operands_.size();
      const bool is_argument = index < node.argument_count() && input;
      if (is_argument) arguments_.emplace_back(input);
      operands_.push_back(!is_argument                         ? input
                          : reads(node.output_count() + index) ? actors::snapshot(input)
                                                               : Array());
    }
    const Arrays results = perform_forward(call, Form::training_call);
    object_ = results.back();
    for (std::size_t index = 0; index < node.output_count(); ++index) {
      const Array& output = call.outputs[index] = results[index];
      const std::size_t number = node.output_count() + node.argument_count() + index;
      outputs_.emplace_back(output);
      operands_.push_back(reads(number) ? actors::snapshot(output) : Array());
    }
  }

  const CustomNode& node() const { return op_.as<CustomNode>(); }
  std::string name() const { return node().definition->name + " backward"; }

  /// A null output gradient is zeros. Returns the gradients, for which null targets get new arrays.
  Arrays backward(const Arrays& output_gradients,
                  const std::vector<GradientTarget>& targets) const {
    CustomNode node = this->node();
    node.form = Form::backward;
    for (const actors::Likeness& argument : arguments_)
      node.argument_types.push_back(argument.type());
    Arrays inputs = operands_;
    for (std::size_t index = 0; index < node.output_count(); ++index) {
      const bool is_read = node.definition->depends_on(index) && !output_gradients.empty();
      inputs.push_back(is_read ? output_gradient(output_gradients[index], index) : Array());
    }
    Arrays outputs;
    for (const auto& [array, request] : targets) {
      node.written.push_back({request, request == WriteRequest::add ? inputs.size() : 0});
      inputs.push_back(request == WriteRequest::add ? array : Array());
      outputs.push_back(request == WriteRequest::null ? Array() : array);
    }
    find_sharing(node, std::span(inputs).first(node.first_gradient()), outputs);
    const auto states = std::span(operands_).subspan(node.argument_count(), node.state_count());
    outputs.insert(outputs.end(), states.begin(), states.end());
    inputs.push_back(outputs.emplace_back(object_));
    actors::perform({ir::custom_op(std::move(node)).with_options_of(op_), inputs, outputs, name()});
    outputs.resize(targets.size());
    return outputs;
  }

 private:
  Array output_gradient(const Array& given, std::size_t index) const {
    if (!given) return outputs_[index].filled_with(0);
    const Type type{given.dtype(), given.shape()};
    const Type wanted = outputs_[index].type();
    require(type == wanted, "{}: output gradient {} is {}, but must be {}", name(), index, type,
            wanted);
    return actors::dense(given);
  }

  ir::Op op_;
  /// The arguments, the states and the outputs, with null for those that backward does not read.
  Arrays operands_;
  Array object_;
  std::vector<actors::Likeness> arguments_;
  std::vector<actors::Likeness> outputs_;
};

void perform_recorded(const actors::Call& call, actors::Recorder& recorder) {
  const auto& node = call.op.as<CustomNode>();
  for (const Array& target : call.outputs) recorder.refuse_write(target, node.definition->name);
  std::vector<actors::History::Slot> slots = recorder.slots_of(call.inputs);
  slots.resize(node.argument_count());
  std::vector<GradientTarget> targets;
  for (const auto& slot : slots)
    targets.push_back({{}, slot ? WriteRequest::write : WriteRequest::null});
  recorder.add(slots, call.outputs, [forward = TrainingCall(call), targets](const Arrays& seeds) {
    ir::require_backward(forward.node());
    return forward.backward(seeds, targets);
  });
}

}  // namespace

void actors::perform_custom(const Call& call) {
  Recorder* const recorder = Recorder::current();
  if (recorder != nullptr && Tracing::current() == nullptr)
    return perform_recorded(call, *recorder);
  std::copy_n(perform_forward(call, Form::call).begin(), call.outputs.size(), call.outputs.begin());
}

struct CustomPass::Saved {
  TrainingCall forward;
};

CustomPass Operator::invoke_for_training() const {
  const auto [op, inputs] = actors::prepare_call(*this);
  require(op.is<CustomNode>(), "{} is not a custom operator", op.def().name);
  require(actors::Recorder::current() == nullptr,
          "inside a recording, invoke is for training already");
  CustomPass pass;
  pass.outputs_.resize(op.as<CustomNode>().output_count());
  pass.saved_ =
      std::make_shared<CustomPass::Saved>(TrainingCall({op, inputs, pass.outputs_, {}, &place_}));
  return pass;
}

void CustomPass::backward(const Arrays& output_gradients,
                          const std::vector<GradientTarget>& gradients) const {
  require(saved_ != nullptr, "the pass holds no forward call");
  const CustomNode& node = saved_->forward.node();
  const std::string name = saved_->forward.name();
  require(output_gradients.size() == node.output_count() ||
              (output_gradients.empty() && !node.properties().needs_output_gradients),
          "{}: it has {} output gradients, but needs {}", name, output_gradients.size(),
          node.output_count());
  require(gradients.size() == node.argument_count(), "{}: it has {} gradients, but needs {}", name,
          gradients.size(), node.argument_count());
  for (std::size_t index = 0; const auto& [array, request] : gradients) {
    require(request != WriteRequest::inplace, "{}: only the runtime may choose inplace", name);
    require(array || request == WriteRequest::null, "{}: gradient {} is a null array", name, index);
    ++index;
  }
  saved_->forward.backward(output_gradients, gradients);
}

}  // namespace troupe
