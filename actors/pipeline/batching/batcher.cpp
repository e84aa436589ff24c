#include "actors/pipeline/batching/batcher.hpp"

#include <algorithm>

#include "actors/pipeline/batching/fields.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

void require_port(const Model& model, const std::string& name) {
  require(find_port(model.inputs(), name) != nullptr || find_port(model.outputs(), name) != nullptr,
          "its batching names {}, which is no input or output of the model", in_quotes(name));
}

void require_open_axis(const Port& port, std::size_t axis, std::string_view purpose) {
  const std::optional<Shape>& shape = port.type.shape;
  const bool is_open = !shape || (axis < shape->rank() && (*shape)[axis] == dynamic);
  require(port.type.kind == Value::Kind::tensor && is_open,
          "input {} is {}, so it cannot be {} along axis {}; one that never changes belongs in "
          "constants",
          in_quotes(port.name), to_string(port), purpose, axis);
}

void check_names(const Model& model, const stages::Infer& options) {
  for (const auto& [name, axis] : options.batching.axes) require_port(model, name);
  for (const Padding& padding : options.batching.padding) {
    require_port(model, padding.name);
    require(std::ranges::count(options.batching.padding, padding.name, &Padding::name) == 1,
            "{} is padded twice", in_quotes(padding.name));
    const auto is_state = [&](const Feedback& feedback) {
      return feedback.input == padding.name || feedback.output == padding.name;
    };
    require(std::ranges::none_of(options.feedback, is_state) &&
                !options.constants.contains(padding.name),
            "{} is a state or a constant, so it cannot be padded", in_quotes(padding.name));
  }
}

}  // namespace

Batcher::Batcher(const Model& model, const stages::Infer& options)
    : buckets_(options.batching.buckets) {
  const Batching& batching = options.batching;
  check_names(model, options);
  const auto axes_of = [&](const Port& port) {
    Axes axes{port.name, batching.axes.contains(port.name) ? batching.axes.at(port.name) : 0};
    const auto padding = std::ranges::find(batching.padding, port.name, &Padding::name);
    if (padding == batching.padding.end()) return axes;
    require(padding->axis != axes.batch, "{} is padded along its batch axis", in_quotes(port.name));
    axes.padded = padding->axis;
    axes.filler = Tensor::scalar(padding->value);
    return axes;
  };

  for (const Port& port : model.inputs()) {
    Axes& axes = inputs_.emplace_back(axes_of(port));
    if (options.constants.contains(port.name) || (port.has_default && !axes.padded)) continue;
    require_open_axis(port, axes.batch, "batched");
    if (!counted_ && !port.has_default && !port.type.optional) counted_ = inputs_.size() - 1;
    if (!axes.padded) continue;
    require_open_axis(port, *axes.padded, "padded");
    axes.filler = port.type.dtype == DType::string ? Tensor::scalar(std::string())
                                                   : axes.filler.cast(port.type.dtype);
  }
  for (const Port& port : model.outputs()) {
    require(port.type.kind == Value::Kind::tensor, "output {} is {}, so it cannot be split",
            in_quotes(port.name), to_string(port));
    outputs_.push_back(axes_of(port));
  }

  for (const Padding& padding : batching.padding) {
    const auto input = std::ranges::find(inputs_, padding.name, &Axes::name);
    if (!measured_ && input != inputs_.end()) measured_ = input - inputs_.begin();
  }
  require(measured_ || (batching.padding.empty() && buckets_.empty()),
          "buckets and padded outputs need a padded input");
  require(std::ranges::is_sorted(buckets_), "its buckets must be in rising order");
}

Type Batcher::item_type(std::size_t input, Type declared) const {
  const std::size_t axis = inputs_[input].batch;
  if (declared.shape && axis < declared.shape->rank()) (*declared.shape)[axis] = 1;
  return declared;
}

void Batcher::check(std::size_t input, const Value& value) const {
  const Axes& axes = inputs_[input];
  const bool fits = value.is_tensor() &&
                    value.tensor().rank() > std::max(axes.batch, axes.padded.value_or(0)) &&
                    value.tensor().shape()[axes.batch] == 1;
  if (fits && is_on_host(value.tensor())) return;
  fail(ErrorCode::invalid_argument,
       "input {} is {}; to be batched, it must be a tensor on the cpu whose axis {} has size 1{}",
       in_quotes(axes.name), Type::of(value), axes.batch,
       axes.padded ? fmt::format(", and have an axis {}", *axes.padded) : "");
}

std::size_t Batcher::group_of(std::size_t input, const Value& value, bool pads) const {
  if (!value.is_tensor()) return 0;
  Shape shape = value.tensor().shape();
  if (const auto axis = inputs_[input].padded; pads && axis && *axis < shape.rank()) {
    const auto bucket = std::ranges::lower_bound(buckets_, shape[*axis]);
    shape[*axis] = input == measured_ ? bucket - buckets_.begin() : 0;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(shape.begin()),
                               reinterpret_cast<const char*>(shape.end()));
  return (2 * input + 1) * std::hash<std::string_view>()(bytes);
}

std::size_t Batcher::group_of(const Arguments& item) const {
  std::size_t group = 0;
  for (std::size_t input = 0; input < item.size(); ++input)
    group += group_of(input, item[input], false);
  return group;
}

bool Batcher::needs_padding(std::span<const Arguments> items) const {
  const auto length = [&](const Arguments& item, std::size_t input) {
    const std::optional<std::size_t> axis = inputs_[input].padded;
    return axis && item[input].is_tensor() ? item[input].tensor().shape()[*axis] : 0;
  };
  for (std::size_t input = 0; measured_ && input < inputs_.size(); ++input) {
    for (const Arguments& item : items) {
      if (length(item, input) != length(items.front(), input)) return true;
    }
  }
  return false;
}

Shape Batcher::padded_shape(std::size_t input, std::span<const Arguments> items) const {
  const Axes& axes = inputs_[input];
  const Tensor& first = items.front()[input].tensor();
  Shape shape = first.shape();
  for (const Arguments& item : items) {
    const Tensor& given = item[input].tensor();
    Shape own = given.shape();
    if (const auto axis = axes.padded)
      own[*axis] = shape[*axis] = std::max(shape[*axis], own[*axis]);
    require(own == shape && given.dtype() == first.dtype(),
            "the items of a batch differ in input {}", in_quotes(axes.name));
  }
  return shape;
}

std::vector<Type> Batcher::padded_types(std::span<const Arguments> items) const {
  std::vector<Type> types(inputs_.size());
  for (std::size_t input = 0; input < types.size(); ++input) {
    const auto gives = [&](const Arguments& item) { return item[input].is_tensor(); };
    if (std::ranges::none_of(items, gives)) continue;
    types[input] = {items.front()[input].tensor().dtype(), padded_shape(input, items)};
  }
  return types;
}

Arguments Batcher::stack(std::span<const Arguments> items, const kernels::Context& context) const {
  Arguments stacked(inputs_.size());
  for (std::size_t input = 0; input < stacked.size(); ++input) {
    if (items.front()[input].is_tensor()) stacked[input] = stack(input, items, context);
  }
  return stacked;
}

Tensor Batcher::stack(std::size_t input, std::span<const Arguments> items,
                      const kernels::Context& context) const {
  const Axes& axes = inputs_[input];
  const Tensor& first = items.front()[input].tensor();
  Shape shape = padded_shape(input, items);
  shape[axes.batch] = std::ssize(items);
  Tensor batch = allocate(context.memory, first.dtype(), shape);
  if (axes.padded) kernels::copy(context, axes.filler, batch);
  for (std::int64_t row = 0; const Arguments& item : items) {
    const Tensor& given = item[input].tensor();
    Tensor place = narrow(batch, axes.batch, row++, 1);
    if (const auto axis = axes.padded) place = narrow(place, *axis, 0, given.shape()[*axis]);
    kernels::copy(context, given, place);
  }
  return batch;
}

std::int64_t Batcher::length_of(const Arguments& item) const {
  const std::size_t input = measured_.value_or(0);
  return item[input].tensor().shape()[inputs_[input].padded.value_or(0)];
}

std::vector<std::vector<Value>> Batcher::split(const Outputs& outputs,
                                               std::span<const Arguments> items,
                                               const kernels::Context& context) const {
  std::vector<std::vector<Value>> parts(items.size(), std::vector<Value>(outputs_.size()));
  const bool is_padded = needs_padding(items);
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    const Axes& axes = outputs_[output];
    const Tensor& batch = outputs[output];
    const Shape& shape = batch.shape();
    require(axes.batch < shape.rank() && shape[axes.batch] % std::ssize(items) == 0,
            "output {} is {} for a batch of {}, so axis {} is not its batch axis",
            in_quotes(axes.name), shape, items.size(), axes.batch);
    const std::int64_t each = shape[axes.batch] / std::ssize(items);
    for (std::size_t row = 0; row < items.size(); ++row) {
      Tensor part = narrow(batch, axes.batch, static_cast<std::int64_t>(row) * each, each);
      // One that cannot be cut back is left for the check against the item alone to find.
      if (const auto axis = axes.padded; is_padded && axis && *axis < shape.rank()) {
        part = narrow(part, *axis, 0, std::min(length_of(items[row]), shape[*axis]));
      }
      parts[row][output] = kernels::duplicate(context, part);
    }
  }
  return parts;
}

}  // namespace troupe::actors
