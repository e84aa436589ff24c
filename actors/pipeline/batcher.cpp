#include "actors/pipeline/batcher.hpp"

#include <algorithm>

#include "actors/pipeline/fields.hpp"
#include "kernels/copy.hpp"
#include "messaging/fail.hpp"
#include "messaging/tensor_body.hpp"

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

std::size_t Batcher::group_of(std::size_t input, const Value& value) const {
  if (!value.is_tensor()) return 0;
  Shape shape = value.tensor().shape();
  if (const auto axis = inputs_[input].padded; axis && *axis < shape.rank()) {
    const auto bucket = std::ranges::lower_bound(buckets_, shape[*axis]);
    shape[*axis] = input == measured_ ? bucket - buckets_.begin() : 0;
  }
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(shape.begin()), reinterpret_cast<const char*>(shape.end())});
}

Arguments Batcher::stack(std::span<const Arguments> items, const kernels::Context& context) const {
  if (items.size() == 1) return items.front();
  Arguments stacked(inputs_.size());
  for (std::size_t input = 0; input < stacked.size(); ++input) {
    const auto gives = [&](const Arguments& item) { return item[input].is_tensor(); };
    if (std::ranges::any_of(items, gives)) stacked[input] = stack(input, items, context);
  }
  return stacked;
}

Tensor Batcher::stack(std::size_t input, std::span<const Arguments> items,
                      const kernels::Context& context) const {
  const Axes& axes = inputs_[input];
  const Tensor& first = items.front()[input].tensor();
  Shape shape = first.shape();
  shape[axes.batch] = std::ssize(items);
  if (const auto axis = axes.padded) {
    for (const Arguments& item : items) {
      shape[*axis] = std::max(shape[*axis], item[input].tensor().shape()[*axis]);
    }
  }
  Tensor batch = allocate(context.memory, first.dtype(), shape);
  if (axes.padded) kernels::copy(context, axes.filler, batch);
  for (std::int64_t row = 0; const Arguments& item : items) {
    const Tensor& given = item[input].tensor();
    Tensor place = narrow(batch, axes.batch, row++, 1);
    if (const auto axis = axes.padded) place = narrow(place, *axis, 0, given.shape()[*axis]);
    require(given.shape() == place.shape() && given.dtype() == place.dtype(),
            "the items of a batch differ in input {}", in_quotes(axes.name));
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
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    const Axes& axes = outputs_[output];
    const Tensor& batch = outputs[output];
    const auto has = [&](std::size_t axis, std::int64_t least, std::int64_t most) {
      return axis < batch.rank() && batch.shape()[axis] >= least && batch.shape()[axis] <= most;
    };
    require(has(axes.batch, std::ssize(items), std::ssize(items)),
            "output {} is {} for a batch of {}, so axis {} is not its batch axis",
            in_quotes(axes.name), batch.shape(), items.size(), axes.batch);
    for (std::size_t row = 0; row < items.size(); ++row) {
      Tensor part = narrow(batch, axes.batch, static_cast<std::int64_t>(row), 1);
      if (const auto axis = axes.padded) {
        const std::int64_t length = length_of(items[row]);
        require(has(*axis, length, std::numeric_limits<std::int64_t>::max()),
                "output {} is {}, so its axis {} cannot be cut back to {}", in_quotes(axes.name),
                batch.shape(), *axis, length);
        part = narrow(part, *axis, 0, length);
      }
      parts[row][output] =
          part.shape() == batch.shape() ? batch : kernels::duplicate(context, part);
    }
  }
  return parts;
}

}  // namespace troupe::actors
