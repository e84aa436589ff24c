#include "kernels/custom/firing.hpp"

#include <algorithm>

#include "graph/custom/inference.hpp"
#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/sparse.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"

namespace troupe::kernels {
namespace {

using Form = ops::CustomNode::Form;
using Object = std::shared_ptr<CustomOperator>;

bool is_whole(const Type& type) { return type.shape && type.shape->is_static(); }

void require_index(std::size_t index, std::size_t count, std::string_view kind) {
  if (index >= count) {
    fail(ErrorCode::custom_failed, "it asks for {} {}, but has only {}", kind, index, count);
  }
}

}  // namespace

CustomFiring::CustomFiring(const ops::CustomNode& node, std::size_t input_count,
                           std::vector<Type> declared, const Context& context, Device device,
                           Host& host)
    : node_(node),
      declared_(std::move(declared)),
      context_(context),
      device_(device),
      host_(host),
      written_count_(node.written_count()),
      inputs_(input_count),
      outputs_(declared_.size()),
      destinations_(written_count_ + node.state_count()),
      input_types_(input_count),
      destination_types_(destinations_.size()) {
  const CustomProperties& properties = node.properties();
  const auto& names = node.is_backward() ? properties.arguments : properties.outputs;
  for (std::size_t index = 0; index < destinations_.size(); ++index) {
    Destination& place = destinations_[index];
    place.firing_ = this;
    place.type_ = &destination_types_[index];
    place.name_ = index < written_count_ ? &names[index]
                                         : &properties.auxiliary_states[index - written_count_];
  }
}

void CustomFiring::prepare(std::span<const std::size_t> unread, ir::CustomStates* stream) {
  instance_ = node_.instance && stream != nullptr ? &stream->in_place_of(*node_.instance)
                                                  : node_.instance.get();
  if (!has_known_types()) infer_types();
  const bool has_object = node_.properties().create != nullptr;
  for (std::size_t index = 0; Value& input : inputs_) {
    if (is_outline(index++)) continue;
    // An object may keep what it is given, for longer than the application's own memory lasts.
    if (input.is_tensor() && (has_object || !TensorAccess::body(input.tensor())->contiguous)) {
      input = for_application(context_, input);
    }
  }
  for (std::size_t index = 0; index < written_count_; ++index) {
    prepare_destination(index, std::ranges::find(unread, index) == unread.end());
  }
  if (destinations_.size() > written_count_) prepare_states();
  if (!has_object) return;
  object_ = node_.is_backward() ? std::any_cast<Object>(inputs_.back().object())
            : node_.is_in_model() && !node_.has_fresh_objects
                ? instance_->object
                : ir::create_object(node_.properties(), device_, input_types_);
}

bool CustomFiring::is_outline(std::size_t input) const {
  return node_.form == Form::backward_in_model && input >= node_.first_gradient();
}

bool CustomFiring::has_known_types() const {
  const auto is_of = [](const Value& value, const Type& type) {
    if (!value.is_tensor()) return Type::of(value) == type;
    const Tensor::Body& given = *TensorAccess::body(value.tensor());
    return given.dtype == type.dtype && given.shape == type.shape;
  };
  return is_inferred_ && std::ranges::equal(inputs_, input_types_, is_of);
}

void CustomFiring::infer_types() {
  is_inferred_ = false;
  std::ranges::transform(inputs_, input_types_.begin(), Type::of);
  const std::vector<Type> types =
      node_.is_backward()
          ? ir::gradient_types(node_, [&](std::size_t input) { return input_types_[input]; })
          : ir::infer_custom(*node_.definition, input_types_).outputs;
  for (std::size_t index = 0; index < written_count_; ++index) {
    // Passes have relied on the graph's types.
    const Type& before = declared_[index];
    Type& now = destination_types_[index] = types[index];
    if (now.dtype != before.dtype || now.kind != before.kind ||
        (now.shape && before.shape && !ir::can_agree(*now.shape, *before.shape))) {
      fail(ErrorCode::custom_failed,
           "its inference makes {} {}, but made it {} when the graph was built",
           in_quotes(*destinations_[index].name_), now, before);
    }
    if (!is_whole(now) && before.shape) now.shape = before.shape;
  }
  std::copy_n(input_types_.begin() + std::ssize(node_.properties().arguments), node_.state_count(),
              destination_types_.begin() + std::ssize(types));
  is_inferred_ = true;
}

void CustomFiring::prepare_destination(std::size_t index, bool is_read) {
  Destination& place = destinations_[index];
  const auto [request, source] =
      node_.written.empty() ? ops::CustomNode::Written{} : node_.written[index];
  place.request_ = is_read ? request : WriteRequest::null;
  if (is_sparse(place.type_->kind)) {
    require(place.request_ != WriteRequest::add, "{} is sparse, so it cannot be added to",
            in_quotes(*place.name_));
    if (place.request_ == WriteRequest::inplace) place.request_ = WriteRequest::write;
  } else if (place.request_ == WriteRequest::inplace || place.request_ == WriteRequest::add) {
    const Tensor& start = inputs_[source].tensor();
    place.require_fit(start.dtype(), start.shape());
    inputs_[source] = place.tensor_ = private_copy(ValueAccess::take_tensor(inputs_[source]));
  } else if (context_.offload != nullptr && place.has_shape()) {
    place.tensor_ = context_.allocate(place.dtype(), place.shape());
  }
}

void CustomFiring::prepare_states() {
  for (std::size_t state = 0; state < node_.state_count(); ++state) {
    Tensor value = ValueAccess::take_tensor(inputs_[node_.argument_count() + state]);
    if (instance_ != nullptr && instance_->states[state]->value) {
      // It is copied only if the application holds it, and is not lost if that fails.
      Tensor& kept = instance_->states[state]->value;
      value = is_sole_owner(kept) ? std::move(kept) : kept;
    }
    Destination& place = destinations_[written_count_ + state];
    place.request_ = WriteRequest::inplace;
    place.tensor_ = private_copy(std::move(value));
  }
}

Tensor CustomFiring::private_copy(Tensor tensor) const {
  return is_sole_owner(tensor) ? std::move(tensor) : duplicate(context_, tensor);
}

void CustomFiring::call(void* stream) try {
  stream_ = stream;
  const CustomProperties& properties = node_.properties();
  if (!node_.is_backward()) {
    if (object_) object_->forward(forward_);
    if (properties.forward) properties.forward(forward_);
  } else {
    if (object_) object_->backward(backward_);
    if (properties.backward) properties.backward(backward_);
  }
} catch (...) {
  throw application_error();
}

void CustomFiring::collect() {
  const std::size_t count = node_.is_in_model() ? written_count_ : destinations_.size();
  for (std::size_t index = 0; index < count; ++index) {
    Destination& place = destinations_[index];
    if (place.request_ == WriteRequest::null) continue;
    if (const Storage storage = storage_of(place.type_->kind); storage != Storage::dense) {
      outputs_[index] = place.is_touched_
                            ? place.sparse_
                            : SparseTensor::zeros(storage, place.dtype(), place.shape());
      continue;
    }
    if (!place.is_touched_ && place.request_ == WriteRequest::write) {
      if (!place.tensor_) place.tensor_ = context_.allocate(place.dtype(), place.shape());
      clear(context_, place.tensor_);
    }
    outputs_[index] = std::move(place.tensor_);
  }
  if (outputs_.size() > count) outputs_.back() = Value::object_of(object_);
}

void CustomFiring::release() noexcept {
  for (std::size_t state = 0; instance_ != nullptr && state < node_.state_count(); ++state) {
    if (Tensor& value = destinations_[written_count_ + state].tensor_) {
      instance_->states[state]->value = std::move(value);
    }
  }
  for (Destination& place : destinations_) {
    place.tensor_ = {};
    place.sparse_ = {};
    place.is_touched_ = false;
  }
  for (Value& input : inputs_) input = {};
  if (object_) object_.reset();
  instance_ = nullptr;
}

std::vector<Tensor> CustomFiring::written() const {
  std::vector<Tensor> tensors;
  for (const Destination& place : destinations_) tensors.push_back(place.tensor_);
  return tensors;
}

std::vector<ir::Fact> CustomFiring::facts() const {
  std::vector<ir::Fact> known;
  for (const Type& type : input_types_) known.push_back({type});
  return known;
}

const Value& CustomFiring::input(std::size_t first, std::size_t index, std::size_t count,
                                 std::string_view kind) const {
  require_index(index, count, kind);
  return inputs_[first + index];
}

Destination& CustomFiring::destination(std::size_t first, std::size_t index, std::size_t count,
                                       std::string_view kind) {
  require_index(index, count, kind);
  return destinations_[first + index];
}

}  // namespace troupe::kernels
