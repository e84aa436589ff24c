#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"
#include "troupe/ops/sequence.hpp"

namespace troupe::kernels::cpu {
namespace {

using Tensors = std::vector<Tensor>;

/// The position that an input names in the sequence, where the `last` is the default.
std::int64_t position_in(const Call& call, std::size_t input, std::int64_t last) {
  const std::int64_t length = std::ssize(call.value(0).sequence());
  require(last >= 0, "the sequence is empty");
  if (!call.has(input)) return last;
  require(call.input(input).size() == 1, "position has {} elements, but needs one",
          call.input(input).size());
  const std::int64_t position = to_integers(call.input(input)).front();
  require(position >= -length && position <= last,
          "position {} is outside the sequence, which accepts {} to {}", position, -length, last);
  return position < 0 ? position + length : position;
}

void construct(Call& call) {
  Tensors tensors;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    tensors.push_back(call.input(index));
  }
  call.set_output(0, Value::sequence_of(std::move(tensors)));
}

// These two work in place where they can, so that a loop fills a sequence in linear time.

void insert(Call& call) {
  const std::int64_t position = position_in(call, 2, std::ssize(call.value(0).sequence()));
  const Tensor& tensor = call.input(1);
  Value sequence = call.take(0);
  Tensors& tensors = ValueAccess::edit_sequence(sequence);
  tensors.insert(tensors.begin() + position, tensor);
  call.set_output(0, std::move(sequence));
}

void erase(Call& call) {
  const std::int64_t position = position_in(call, 1, std::ssize(call.value(0).sequence()) - 1);
  Value sequence = call.take(0);
  Tensors& tensors = ValueAccess::edit_sequence(sequence);
  tensors.erase(tensors.begin() + position);
  call.set_output(0, std::move(sequence));
}

void at(Call& call) {
  const Tensors& tensors = call.value(0).sequence();
  call.set_output(0, tensors[position_in(call, 1, std::ssize(tensors) - 1)]);
}

ir::Integers part_sizes(const Call& call, std::int64_t length) {
  ir::Integers sizes = call.has(1) ? to_integers(call.input(1)) : ir::Integers{1};
  if (call.has(1) && call.input(1).rank() > 0) {
    std::int64_t total = 0;
    for (const std::int64_t size : sizes) {
      require(size >= 0, "a size cannot be {}", size);
      total = ir::add_dims(total, size);
    }
    ir::unify(total, length, "the sum of the sizes and the length of the axis");
    return sizes;
  }
  const std::int64_t each = sizes.front();
  require(each > 0, "split is {}, but must be at least 1", each);
  sizes.assign(length / each, each);
  if (length % each != 0) sizes.push_back(length % each);
  return sizes;
}

void split(Call& call) {
  const auto& op = call.op<ops::SplitToSequence>();
  const Tensor& data = call.input(0);
  const std::size_t axis = ir::checked_axis(op.axis, data.rank());
  const Shape without_axis = data.shape().slice(0, axis).concat(data.shape().slice(axis + 1));
  Tensors parts;
  for (std::int64_t start = 0; const std::int64_t size : part_sizes(call, data.shape()[axis])) {
    const Tensor part = narrow(data, axis, std::exchange(start, start + size), size);
    parts.push_back(call.has(1) || op.keepdims ? part : part.reshape(without_axis));
  }
  call.set_output(0, Value::sequence_of(std::move(parts)));
}

void concat(Call& call) {
  const auto& op = call.op<ops::ConcatFromSequence>();
  const Tensors& tensors = call.value(0).sequence();
  require(!tensors.empty(), "the sequence is empty");
  const Tensor& first = tensors.front();
  const std::size_t axis = ir::checked_axis(op.axis, first.rank() + (op.new_axis ? 1 : 0));
  const auto as_part = [&](const Shape& shape) {
    return op.new_axis ? shape.slice(0, axis).concat({1}).concat(shape.slice(axis)) : shape;
  };

  Shape shape = as_part(first.shape());
  std::int64_t length = 0;
  for (const Tensor& tensor : tensors) {
    const Shape part = as_part(tensor.shape());
    shape[axis] = part[axis];
    require(part == shape, "tensors of the shapes {} and {} cannot be joined along axis {}",
            first.shape(), tensor.shape(), axis);
    length = ir::add_dims(length, part[axis]);
  }
  shape[axis] = length;

  const Tensor joined = call.context().allocate(first.dtype(), shape);
  for (std::int64_t start = 0; const Tensor& tensor : tensors) {
    const Tensor part = op.new_axis ? tensor.reshape(as_part(tensor.shape())) : tensor;
    copy(call.context(), part, narrow(joined, axis, start, part.shape()[axis]));
    start += part.shape()[axis];
  }
  call.set_output(0, joined);
}

bool holds_element(const Call& call) {
  return call.input_count() > 0 && call.value(0).kind() != Value::Kind::none;
}

}  // namespace

void add_sequence_kernels(KernelRegistry& registry) {
  registry.add<ops::SequenceEmpty>([](Call& call) { call.set_output(0, Value::sequence_of({})); });
  registry.add<ops::SequenceConstruct>(construct);
  registry.add<ops::SequenceInsert>(insert);
  registry.add<ops::SequenceErase>(erase);
  registry.add<ops::SequenceAt>(at);
  registry.add<ops::SequenceLength>([](Call& call) {
    call.set_output(0, integer_scalar(call.context().memory, std::ssize(call.value(0).sequence())));
  });
  registry.add<ops::SplitToSequence>(split);
  registry.add<ops::ConcatFromSequence>(concat);

  registry.add<ops::Optional>(
      [](Call& call) { call.set_output(0, holds_element(call) ? call.value(0) : Value()); });
  registry.add<ops::OptionalGetElement>([](Call& call) {
    require(holds_element(call), "the optional holds nothing");
    call.set_output(0, call.value(0));
  });
  registry.add<ops::OptionalHasElement>(
      [](Call& call) { call.set_output(0, Tensor::scalar(holds_element(call))); });
}

}  // namespace troupe::kernels::cpu
