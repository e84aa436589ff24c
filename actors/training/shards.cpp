#include "actors/training/shards.hpp"

#include <algorithm>

#include "graph/dims.hpp"
#include "messaging/convert.hpp"
#include "messaging/fail.hpp"
#include "messaging/sparse.hpp"

namespace troupe::actors {
namespace {

std::optional<std::size_t> batch_axis(const Type& type) {
  if (type.optional || (type.kind != Value::Kind::tensor && !is_sparse(type.kind)))
    return std::nullopt;
  const Shape shape = type.shape.value_or(Shape());
  const std::size_t axis = std::ranges::find(shape, dynamic) - shape.begin();
  const bool can_cut = axis < shape.rank() && (axis == 0 || !is_sparse(type.kind));
  return can_cut ? std::optional(axis) : std::nullopt;
}

Tensor joined_along(std::size_t axis, std::span<const Value> parts) {
  Shape shape = parts.front().tensor().shape();
  std::int64_t length = 0;
  for (const Value& part : parts) {
    shape[axis] = part.tensor().shape()[axis];
    require(part.tensor().shape() == shape, "the workers give it the shapes {} and {}",
            parts.front().tensor().shape(), part.tensor().shape());
    length += shape[axis];
  }
  shape[axis] = length;
  Tensor whole = Tensor::uninitialized(parts.front().tensor().dtype(), shape);
  for (std::int64_t start = 0; const Value& value : parts) {
    const Tensor& part = value.tensor();
    const Tensor place = narrow(whole, axis, start, part.shape()[axis]);
    if (part.size() > 0) {
      copy_rows(part, place, RowWalk(part.shape(), {place.strides(), part.strides()}), 0,
                part.size());
    }
    start += part.shape()[axis];
  }
  return whole;
}

}  // namespace

void Shards::check(const std::vector<Port>& inputs) {
  require(std::ranges::any_of(inputs,
                              [](const Port& port) { return batch_axis(port.type).has_value(); }),
          "workers share a batch along its open dimension, but no input has one");
}

Shards::Shards(const std::vector<Port>& inputs, std::span<const Value> batch) {
  for (const Port& port : inputs) {
    const Value& value = batch[inputs_.size()];
    const std::optional<std::size_t> axis = batch_axis(port.type);
    inputs_.emplace_back(value, axis);
    if (!axis) continue;
    const std::int64_t rows = Type::of(value).shape.value_or(Shape())[*axis];
    require(rows_ == dynamic || rows == rows_,
            "input {} has a batch of {}, but an earlier one has {}", in_quotes(port.name), rows,
            rows_);
    rows_ = rows;
  }
  require(rows_ > 0, "the batch is empty");
}

std::int64_t Shards::start_of(std::size_t rank, std::size_t size) const {
  const auto [each, spare] = std::div(rows_, static_cast<std::int64_t>(size));
  const auto before = static_cast<std::int64_t>(rank);
  return each * before + std::min(before, spare);
}

Shards::Share Shards::share(std::size_t rank, std::size_t size) const {
  const std::int64_t rows = start_of(rank + 1, size) - start_of(rank, size);
  Share share{rows > 0 ? start_of(rank, size) : 0,
              static_cast<double>(rows) / static_cast<double>(rows_),
              {}};
  const std::int64_t sent = std::max<std::int64_t>(rows, 1);
  for (const auto& [value, axis] : inputs_) {
    share.values.push_back(!axis ? value
                           : value.is_tensor()
                               ? Value(narrow(value.tensor(), *axis, share.first_row, sent))
                               : rows_of(value.sparse(), share.first_row, sent));
  }
  return share;
}

Value Shards::joined(const Port& output, std::span<const Value> parts) const {
  const std::size_t size = parts.size();
  parts = parts.first(std::min(size, static_cast<std::size_t>(rows_)));
  const Value& first = parts.front();
  if (!first.is_tensor()) return first;
  if (const auto axis = batch_axis(output.type)) return joined_along(*axis, parts);
  const DType dtype = first.tensor().dtype();
  if (first.tensor().size() != 1 || !dtypes::numbers.contains(dtype)) return first;
  double total = 0;
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    const auto rows = static_cast<double>(start_of(rank + 1, size) - start_of(rank, size));
    total += to_doubles(parts[rank].tensor()).at(0) *
             (is_floating(dtype) ? rows / static_cast<double>(rows_) : 1);
  }
  return Tensor::scalar(total).cast(dtype).reshape(first.tensor().shape());
}

}  // namespace troupe::actors
