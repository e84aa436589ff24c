#include "serving/models/tensor_model.hpp"

#include <algorithm>

#include "serving/http/message.hpp"

namespace troupe::serving {
namespace {

const Port* port_named(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found != ports.end() ? &*found : nullptr;
}

/// A dynamic axis has size 1 if it is plainly the batch's. Any other may be a length from 0 up.
Shape state_shape(const Port& input) {
  Shape shape = input.type.shape.value_or(Shape{dynamic});
  for (std::size_t axis = 0; axis < input.dim_names.size(); ++axis) {
    const std::string& name = input.dim_names[axis];
    if (shape[axis] == dynamic && (name == "batch" || name == "batch_size")) shape[axis] = 1;
  }
  if (shape.is_static()) return shape;
  throw Error(ErrorCode::invalid_argument,
              fmt::format("input {} is {}, so --state-shape must give the size of its first state",
                          in_quotes(input.name), to_string(input)));
}

std::vector<Feedback> feedback_for(const Model& model, const ModelOptions& options) {
  std::vector<Feedback> own;
  for (const Feedback& feedback : options.feedback) {
    const Port* const input = port_named(model.inputs(), feedback.input);
    if (input == nullptr || port_named(model.outputs(), feedback.output) == nullptr) continue;
    const auto given = options.state_shapes.find(feedback.input);
    const Shape shape = given != options.state_shapes.end() ? given->second : state_shape(*input);
    own.push_back({feedback.output, feedback.input, Tensor::zeros(input->type.dtype, shape)});
  }
  return own;
}

bool has_batch_axis(const Port& port) {
  return port.type.kind == Value::Kind::tensor && port.type.shape && port.type.shape->rank() > 0 &&
         (*port.type.shape)[0] == dynamic;
}

bool is_batch_of_one(const NamedValue& input) {
  return input.value.tensor().rank() > 0 && input.value.tensor().shape()[0] == 1;
}

}  // namespace

TensorModel::TensorModel(const Runtime& runtime, const std::string& name,
                         const std::filesystem::path& file, const ModelOptions& options,
                         const TensorModel* older)
    : model_(runtime.load(file, options.compile)),
      feedback_(older != nullptr ? older->feedback_ : feedback_for(model_, options)),
      inputs_(model_.inputs()) {
  std::erase_if(inputs_, [&](const Port& port) {
    return std::ranges::count(feedback_, port.name, &Feedback::input) > 0;
  });
  // The server counts the requests itself.
  const PipelineOptions limits{.max_streams = options.max_sequences,
                               .max_requests = std::numeric_limits<std::size_t>::max()};
  const std::string stage = "model " + name;
  if (options.batch_size() > 1 && feedback_.empty() &&
      std::ranges::all_of(inputs_, has_batch_axis) &&
      std::ranges::all_of(outputs(), has_batch_axis)) {
    const stages::Infer batches{.model = model_, .batching = {.max_size = options.batch_size()}};
    batching_.emplace(runtime, std::vector<Stage>{{stage, batches}}, limits);
  }
  if (older != nullptr) {
    sequences_ = older->sequences_;
    pipeline_ = older->pipeline_;
    pipeline_->swap_model(stage, model_);
    return;
  }
  sequences_ = std::make_shared<Sequences>(options.sequence_timeout);
  const Stage only{.name = stage,
                   .work = stages::Infer{.model = model_, .feedback = feedback_},
                   .channel = {options.max_requests},
                   .concurrency = concurrency_for(model_)};
  pipeline_ = std::make_shared<Pipeline>(runtime, std::vector{only}, limits);
}

std::size_t TensorModel::waiting() const {
  return pipeline_->counters().front().depth +
         (batching_ ? batching_->counters().front().depth : 0);
}

Cancel TensorModel::run(Inputs inputs, const std::optional<SequenceStep>& step,
                        const PipelineRequestOptions& options, Done done) const {
  if (step) return sequences_->push(*pipeline_, *step, std::move(inputs), options, std::move(done));
  if (!feedback_.empty()) {
    refuse(Status::bad_request, "the model keeps a state, so the request needs a sequence_id");
  }
  const Pipeline& pipeline =
      batching_ && std::ranges::all_of(inputs, is_batch_of_one) ? *batching_ : *pipeline_;
  return [pending = pipeline.submit(std::move(inputs), options).then(std::move(done))] {
    pending.cancel();
  };
}

}  // namespace troupe::serving
