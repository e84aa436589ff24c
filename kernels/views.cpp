#include "graph/ops/data/views.hpp"

#include "graph/ir/dims.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/ops/layers/training.hpp"
#include "kernels/copy.hpp"
#include "kernels/kernel.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels {
namespace {

/// Gives the same tensor on every call.
Step returning(Tensor value) {
  return [value = std::move(value)](Call& call) { call.set_output(0, value); };
}

/// Gives a view of the first input, in the shape of the output.
Step viewing(const Strides& strides, std::int64_t offset = 0) {
  return [strides, offset](Call& call) {
    call.set_output(0, view(call.input(0), call.output_shape(), strides, offset));
  };
}

Step prepare_shape(Call& call) {
  const Shape dims = ir::reported_dims(call.op<ops::Shape>(), call.input(0).shape());
  return returning(
      Tensor::of<std::int64_t>(call.output_shape(), std::span(dims.begin(), dims.end())));
}

Step prepare_reshape(Call& call) {
  const Tensor& data = call.input(0);
  if (const auto strides = reshaped_strides(data.shape(), data.strides(), call.output_shape())) {
    return viewing(*strides);
  }
  return [](Call& each) {
    each.set_output(0, reshaped(each.context(), each.input(0), each.output_shape()));
  };
}

Step prepare_transpose(Call& call) {
  const Tensor& data = call.input(0);
  return viewing(permuted(data.strides(), ir::permutation(call.op<ops::Transpose>(), data.rank())));
}

Step prepare_expand(Call& call) {
  return viewing(
      broadcast_strides(call.input(0).shape(), call.input(0).strides(), call.output_shape()));
}

/// The strides and the offset of the part of a tensor that the call's slice covers.
std::pair<Strides, std::int64_t> sliced(const Call& call, const Shape& shape, Strides strides) {
  const ir::Slicing slicing = ir::slicing(call.inference(), shape).value_or(ir::Slicing{});
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.rank(); ++axis) {
    offset += slicing.starts[axis] * strides[axis];
    strides[axis] *= slicing.steps[axis];
  }
  return {strides, offset};
}

Step prepare_slice(Call& call) {
  const auto [strides, offset] = sliced(call, call.input(0).shape(), call.input(0).strides());
  return viewing(strides, offset);
}

Step prepare_unslice(Call& call) {
  const Strides layout = layout_like(call.output_shape(), call.input(0));
  return [layout, part = sliced(call, call.output_shape(), layout)](Call& each) {
    const Tensor& whole = each.output(0, layout);
    const Tensor& dy = each.input(0);
    clear(each.context(), whole);
    if (dy.size() > 0) copy(each.context(), dy, view(whole, dy.shape(), part.first, part.second));
  };
}

void split(Call& call) {
  const Tensor& data = call.input(0);
  const std::size_t axis = ir::checked_axis(call.op<ops::Split>().axis, data.rank());
  std::int64_t start = 0;
  for (std::size_t part = 0; part < call.output_count(); ++part) {
    const std::int64_t length = call.output_shape(part)[axis];
    call.set_output(part, narrow(data, axis, std::exchange(start, start + length), length));
  }
}

void relayout(Call& call) {
  const Shape& shape = call.output_shape();
  const Strides strides =
      call.op<ops::Relayout>().channels_last ? channels_last(shape) : row_major(shape);
  call.set_output(0, in_layout(call.context(), call.input(0), strides));
}

}  // namespace

void add_view_kernels(KernelRegistry& registry) {
  const auto pass_on = [](Call& call) { call.set_output(0, call.value(0)); };
  registry.add<ops::Identity>(pass_on);
  registry.add<ops::StopGradient>(pass_on);
  registry.add_prepared<ops::Shape>(prepare_shape);
  registry.add_prepared<ops::Size>(
      [](Call& call) { return returning(Tensor::scalar(call.input(0).size())); });
  registry.add_prepared<ops::Reshape>(prepare_reshape);
  registry.add_prepared<ops::Flatten>(prepare_reshape);
  registry.add_prepared<ops::Squeeze>(prepare_reshape);
  registry.add_prepared<ops::Unsqueeze>(prepare_reshape);
  registry.add_prepared<ops::Transpose>(prepare_transpose);
  registry.add_prepared<ops::Expand>(prepare_expand);
  registry.add_prepared<ops::Slice>(prepare_slice);
  registry.add_prepared<ops::Unslice>(prepare_unslice);
  registry.add<ops::Split>(split);
  registry.add<ops::Relayout>(relayout);
}

}  // namespace troupe::kernels
