#include "kernels/call.hpp"

#include <algorithm>

#include "kernels/copy.hpp"
#include "messaging/tensor/sparse.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"
#include "support/prefetch.hpp"

namespace troupe::kernels {
namespace {

void allocate_outputs(Call& call) {
  for (std::size_t index = 0; index < call.output_count(); ++index) {
    const Storage storage = storage_of(call.inference().outputs()[index].kind);
    if (storage == Storage::dense) {
      call.output(index);
    } else {
      call.set_output(
          index, SparseTensor::zeros(storage, call.output_dtype(index), call.output_shape(index)));
    }
  }
}

Value sparse_as(const Context& context, const SparseTensor& tensor, DType dtype) {
  return SparseAccess::trusted(tensor.shape(), converted(context, tensor.data(), dtype),
                               tensor.indices(), tensor.indptr());
}

}  // namespace

Call::Call(const ir::Op& op, const Kernel& kernel, const Context& context,
           std::span<const Tensor> constants, std::size_t output_count)
    : op_(op),
      kernel_(kernel),
      context_(context),
      inputs_(constants.begin(), constants.end()),
      outputs_(output_count),
      expected_(constants.size()),
      forecasts_(output_count),
      takes_any_values_(op.def().types != nullptr) {
  for (std::size_t index = 0; index < constants.size(); ++index) {
    if (!constants[index]) varying_.push_back(index);
  }
}

bool Call::prepare() {
  if (takes_any_values_) {
    if (step_) return false;
    step_ = kernel_(*this);
  } else if (is_prepared()) {
    if (adapts_) adapt_inputs();
    return false;
  } else {
    make_step();
  }
  return true;
}

void Call::run() {
  step_(*this);
  finish();
}

void Call::finish() {
  for (std::size_t index = 0; index < forecasts_.size(); ++index) {
    Value& result = outputs_[index];
    const DType declared = forecasts_[index].declared;
    if (declared == DType::undefined) break;
    if (!result.is_tensor()) {
      if (result.sparse().dtype() != declared)
        result = sparse_as(context_, result.sparse(), declared);
    } else if (result.tensor().dtype() != declared) {
      result = converted(context_, result.tensor(), declared);
    }
  }
  release_inputs();
}

void Call::clear() {
  release_inputs();
  std::ranges::fill(outputs_, Value());
  if (!step_) inference_.reset();
}

void Call::release_inputs() {
  for (auto& [index, original] : set_aside_) inputs_[index] = std::move(original);
  set_aside_.clear();
  if (destination_) destination_ = {};
  for (const std::size_t index : varying_) inputs_[index] = {};
}

bool Call::is_prepared() const {
  return step_ && std::ranges::all_of(varying_, [&](std::size_t index) {
           const Expectation& expected = expected_[index];
           if (!has(index))
             return expected.dtype == DType::undefined &&
                    inputs_[index].kind() == Value::Kind::none;
           return expected.is_met_by(input(index));
         });
}

bool Call::Expectation::is_met_by(const Tensor& given) const {
  const Tensor::Body& body = *TensorAccess::body(given);
  if (body.dtype != dtype || (value && given != value)) return false;
  if (!growing_axis) return body.shape == shape && body.strides == strides;
  Shape grown = shape;
  grown[*growing_axis] = body.shape[*growing_axis];
  return body.shape == grown;
}

void Call::prefetch() const {
  troupe::prefetch(inputs_);
  troupe::prefetch(outputs_);
  troupe::prefetch(varying_);
  troupe::prefetch(expected_);
  troupe::prefetch(forecasts_);
}

void Call::make_step() {
  step_ = nullptr;
  algorithm_ = {};
  const ir::Inference& declared = inference_.emplace(op_, facts(), outputs_.size());
  std::int64_t written = op_.traits().sized_by_data ? 1 : 0;
  for (std::size_t index = 0; const Type& type : declared.outputs()) {
    forecasts_[index++].declared = type.dtype;
    written = std::max(written, type.shape.value_or(Shape()).element_count());
  }

  adapts_ = false;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    expected_[index] = {};
    if (inputs_[index].is_sparse()) adapts_ |= needs_widening(inputs_[index].sparse().dtype());
    if (!has(index)) continue;
    const Tensor& given = input(index);
    expected_[index] = {given.dtype(),
                        {},
                        declared.depends_on_value(index) ? clone(given) : Tensor(),
                        given.shape(),
                        given.strides()};
    adapts_ |= needs_widening(given.dtype()) || needs_gathering(index, given);
  }
  if (adapts_) {
    adapt_inputs();
    inference_.emplace(op_, facts(), outputs_.size());
  }
  inference_->detach_values();
  for (std::size_t index = 0; const Type& type : inference_->outputs()) {
    forecasts_[index].dtype = type.dtype;
    forecasts_[index++].shape = type.shape;
  }
  step_ = written == 0 ? allocate_outputs : kernel_(*this);
}

bool Call::needs_widening(DType dtype) const {
  return context_.offload == nullptr && !op_.traits().moves_elements &&
         !op_.traits().reads_halves && (dtypes::halves | dtypes::float8s).contains(dtype);
}

bool Call::needs_gathering(std::size_t index, const Tensor& input) const {
  return !op_.traits().strided && !input.is_contiguous() &&
         (context_.offload == nullptr || index < op_.def().first_setting);
}

void Call::adapt_inputs() {
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (Value& given = inputs_[index];
        given.is_sparse() && needs_widening(given.sparse().dtype())) {
      given = sparse_as(context_, given.sparse(), accumulator_of(given.sparse().dtype()));
    }
    if (!has(index)) continue;
    Tensor adapted = input(index);
    if (needs_widening(adapted.dtype()))
      adapted = converted(context_, adapted, accumulator_of(adapted.dtype()));
    if (needs_gathering(index, adapted)) adapted = contiguous(context_, adapted);
    if (data_of(adapted) != data_of(input(index))) {
      set_aside_.emplace_back(index, std::exchange(inputs_[index], std::move(adapted)));
    }
  }
}

std::vector<ir::Fact> Call::facts() const {
  std::vector<ir::Fact> known;
  known.reserve(inputs_.size());
  for (const Value& given : inputs_) {
    const bool is_readable = given.is_tensor() && is_on_host(given.tensor());
    known.push_back({Type::of(given), is_readable ? given.tensor() : Tensor()});
  }
  return known;
}

Value Call::take(std::size_t index) {
  const bool varies = std::ranges::binary_search(varying_, index);
  return varies ? std::exchange(inputs_[index], {}) : inputs_[index];
}

const ir::Inference& Call::inference() const {
  if (!inference_) fail(ErrorCode::internal, "a kernel ran before its node was prepared");
  return *inference_;
}

const Shape& Call::output_shape(std::size_t index) const {
  const std::optional<Shape>& shape = forecasts_[index].shape;
  if (!shape) fail(ErrorCode::internal, "the shape rule left output {} open", index);
  return *shape;
}

const Tensor& Call::output(std::size_t index) {
  if (destination_) return output(index, row_major(output_shape(index)));
  return (outputs_[index] = context_.allocate(output_dtype(index), output_shape(index))).tensor();
}

const Tensor& Call::output(std::size_t index, const Strides& strides) {
  outputs_[index] = index == 0 && has_destination(strides)
                        ? std::move(destination_)
                        : context_.allocate(output_dtype(index), output_shape(index), strides);
  return outputs_[index].tensor();
}

bool Call::has_destination(const Strides& strides) const {
  return destination_ && destination_.dtype() == output_dtype() &&
         destination_.shape() == output_shape() && destination_.strides() == strides;
}

void Call::set_output(std::size_t index, Value value) {
  if (index < outputs_.size()) outputs_[index] = std::move(value);
}

}  // namespace troupe::kernels
