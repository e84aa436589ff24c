// What a custom operator sees of its call.

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/custom/firing.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

void add_to(const kernels::Context& context, const Tensor& target, const Tensor& source) {
  if (!dtypes::numbers.contains(target.dtype())) refuse_dtype(target.dtype());
  const DType wide = accumulator_of(target.dtype());
  const Tensor sum = kernels::converted(context, target, wide);
  kernels::cpu::Arithmetic(context).accumulate(kernels::cpu::Formula::add, sum,
                                               kernels::converted(context, source, wide));
  if (wide != target.dtype()) kernels::copy(context, sum.cast(target.dtype()), target);
}

}  // namespace

bool Destination::has_shape() const {
  return tensor_ || (type_->shape && type_->shape->is_static());
}

const Shape& Destination::shape() const {
  if (tensor_) return tensor_.shape();
  const std::optional<Shape>& inferred = type_->shape;
  if (!inferred || !inferred->is_static()) {
    fail(ErrorCode::custom_failed, "{} is {}, so allocate or assign must settle its shape",
         in_quotes(*name_), *type_);
  }
  return *inferred;
}

void Destination::require_fit(DType dtype, const Shape& shape) const {
  const bool fits =
      tensor_ ? tensor_.shape() == shape : !type_->shape || ir::can_agree(*type_->shape, shape);
  if (fits && dtype == type_->dtype && type_->kind == Value::Kind::tensor) return;
  fail(ErrorCode::custom_failed, "it gives {} for {}, which must be {}", Type{dtype, shape},
       in_quotes(*name_), tensor_ ? Type::of(tensor_) : *type_);
}

void Destination::allocate(const Shape& shape) {
  require_fit(dtype(), shape);
  if (tensor_) return;
  require(shape.is_static(), "{} cannot have the shape {}", in_quotes(*name_), shape);
  try {
    tensor_ = firing_->context_.allocate(dtype(), shape);
  } catch (...) {
    firing_->host_.commit();
    throw;
  }
  firing_->host_.commit();
}

void* Destination::address() {
  if (!tensor_) {
    require_fit(dtype(), shape());
    tensor_ = firing_->context_.allocate(dtype(), shape());
  } else if (request_ == WriteRequest::write && is_on_host(tensor_)) {
    tensor_ = firing_->private_copy(std::move(tensor_));  // It may have been assigned.
  }
  // What the operator leaves unwritten must not show another request's data.
  if (!is_touched_ && request_ == WriteRequest::write && is_on_host(tensor_) &&
      dtype() != DType::string)
    std::fill_n(data_of(tensor_), tensor_.bytes().size(), std::byte{});
  is_touched_ = true;
  return data_of(tensor_);
}

void* Destination::writable(DType dtype) {
  if (dtype != type_->dtype || firing_->device_ != Device()) {
    fail(ErrorCode::custom_failed, "{} holds {} on {}, but it asks for values of {} on the cpu",
         in_quotes(*name_), type_->dtype, to_string(firing_->device_), dtype);
  }
  return address();
}

void Destination::assign(Tensor source) {
  if (!tensor_ && request_ == WriteRequest::write && source && is_presentable(source) &&
      firing_->device_ == Device() && TensorAccess::body(source)->dtype == type_->dtype &&
      TensorAccess::body(source)->shape == type_->shape && type_->kind == Value::Kind::tensor)
      [[likely]] {
    tensor_ = std::move(source);
    is_touched_ = true;
    return;
  }
  assign_in_general(fetched(source));
}

void Destination::assign(const SparseTensor& source) {
  Value value(source);
  if (const Type given = Type::of(value); !ir::is_of_type(given, *type_)) {
    fail(ErrorCode::custom_failed, "it gives {} for {}, which must be {}", given, in_quotes(*name_),
         *type_);
  }
  sparse_ = std::move(value);
  is_touched_ = true;
}

void Destination::assign_in_general(const Tensor& source) {
  if (!source) fail(ErrorCode::custom_failed, "it gives a null tensor for {}", in_quotes(*name_));
  require_fit(source.dtype(), source.shape());
  if (request_ == WriteRequest::null) return;
  if (firing_->device_ != Device() || !is_on_host(source)) {
    fail(ErrorCode::custom_failed, "assign works on the cpu; on a GPU, write to the address of {}",
         in_quotes(*name_));
  }
  const kernels::Context& context = firing_->context_;
  if (!tensor_) {
    tensor_ = kernels::for_application(context, source).tensor();
    is_touched_ = true;
    return;
  }
  address();
  const bool overlaps = buffer_of(source).get() == buffer_of(tensor_).get();
  const Tensor separate = overlaps ? clone(source) : source;
  if (request_ == WriteRequest::add) {
    add_to(context, tensor_, separate);
  } else if (dtypes::packed.contains(dtype())) {
    std::ranges::copy(separate.bytes(), data_of(tensor_));
  } else {
    kernels::copy(context, separate, tensor_);
  }
}

const Tensor& CustomCall::argument(std::size_t index) const {
  return ValueAccess::tensor_or_null(argument_value(index));
}

const Value& CustomCall::argument_value(std::size_t index) const {
  return firing_->input(0, index, firing_->node_.argument_count(), "argument");
}

Destination& CustomCall::state(std::size_t index) const {
  return firing_->destination(firing_->written_count_, index, firing_->node_.state_count(),
                              "state");
}

bool CustomCall::is_training() const { return firing_->node_.is_training(); }

Device CustomCall::device() const { return firing_->device_; }
void* CustomCall::stream() const { return firing_->stream_; }
bool CustomCall::is_stopped() const { return firing_->host_.is_stopped(); }
Event CustomCall::finish_later() const { return firing_->host_.finish_later(); }

Destination& ForwardCall::output(std::size_t index) const {
  return firing().destination(0, index, firing().written_count_, "output");
}

const Tensor& BackwardCall::output(std::size_t index) const {
  return ValueAccess::tensor_or_null(output_value(index));
}

const Value& BackwardCall::output_value(std::size_t index) const {
  const ops::CustomNode& node = firing().node_;
  return firing().input(node.first_output(), index, node.output_count(), "output");
}

const Tensor& BackwardCall::output_gradient(std::size_t index) const {
  const ops::CustomNode& node = firing().node_;
  return ValueAccess::tensor_or_null(
      firing().input(node.first_output_gradient(), index, node.output_count(), "output gradient"));
}

Destination& BackwardCall::gradient(std::size_t index) const {
  return firing().destination(0, index, firing().written_count_, "gradient");
}

}  // namespace troupe
