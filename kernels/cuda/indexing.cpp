#include "kernels/cuda/indexing.hpp"

#include "graph/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/registry.hpp"
#include "messaging/fail.hpp"
#include "troupe/ops/indexing.hpp"

namespace troupe::kernels::cuda {
namespace {

/// Which slices of a tensor some tuples of indices point to.
struct Picking {
  std::size_t first_axis;
  std::int64_t coordinates;
  std::int64_t slices_per_batch;
  bool shares_indices = false;
  bool scatters = false;
};

void move_slices(const Call& call, const Tensor& whole, const Tensor& slices,
                 const Picking& picking) {
  if (slices.size() == 0) return;
  const Shape& shape = whole.shape();
  const Tensor& indices = call.input(1);
  const auto bytes_in = [&](std::int64_t count) {
    return static_cast<std::int64_t>(byte_size(whole.dtype(), count));
  };
  const std::int64_t slice =
      bytes_in(shape.slice(picking.first_axis + picking.coordinates).element_count());
  const std::int64_t piece =
      common_power_of_two(16, {slice, address_of(whole), address_of(slices)});
  device::SliceArguments arguments{.whole = data_of(whole),
                                   .slices = data_of(slices),
                                   .indices = data_of(indices),
                                   .threads = bytes_in(slices.size()) / piece,
                                   .threads_per_slice = slice / piece,
                                   .slices_per_batch = picking.slices_per_batch,
                                   .shares_indices = picking.shares_indices,
                                   .first_axis = static_cast<std::int64_t>(picking.first_axis),
                                   .coordinates = picking.coordinates,
                                   .lengths = {},
                                   .fault = watch(call.context(), [shape](const Fault& fault) {
                                     return ir::index_out_of_range(fault.value, fault.axis,
                                                                   shape[fault.axis]);
                                   })};
  std::ranges::copy(shape.slice(picking.first_axis), arguments.lengths);
  Stream::of(call.context())
      .run({"slices.cuh", "SliceArguments",
            fmt::format("move_slices<{}, {}, {}>(arguments)", type_name(indices.dtype()), piece,
                        picking.scatters)},
           {arguments.threads}, &arguments);
}

void gather(Call& call) {
  const std::size_t axis = ir::checked_axis(call.op<ops::Gather>().axis, call.input(0).rank());
  move_slices(call, call.input(0), call.output(), {axis, 1, call.input(1).size(), true});
}

Picking by_tuples(const Shape& indices, std::size_t batch_dims) {
  return {batch_dims, indices.back(),
          indices.slice(batch_dims, indices.rank() - 1).element_count()};
}

void gather_nd(Call& call) {
  move_slices(call, call.input(0), call.output(),
              by_tuples(call.input(1).shape(), call.op<ops::GatherND>().batch_dims));
}

void scatter_nd(Call& call) {
  const Tensor& result = call.output();
  copy(call.context(), call.input(0), result);
  Picking picking = by_tuples(call.input(1).shape(), 0);
  picking.scatters = true;
  move_slices(call, result, call.input(2), picking);
}

}  // namespace

void gather_elements(const Context& context, const Tensor& data, const Tensor& indices,
                     std::size_t axis, const Tensor& target) {
  Strides others = data.strides();
  const std::int64_t step = std::exchange(others[axis], 0);
  const std::int64_t length = data.shape()[axis];
  const Tensor bits = as_bits(target);
  map(context, bits,
      fmt::format("element_at<{}>(x0, x1, x2, x3, x4, arguments.fault)", type_name(bits.dtype())),
      {address_of(data), MapInput::position(others), indices, step, length},
      watch(context,
            [=](const Fault& fault) { return ir::index_out_of_range(fault.value, axis, length); }));
}

void add_indexing_kernels(KernelRegistry& registry) {
  registry.add<ops::Gather>(gather);
  registry.add<ops::GatherND>(gather_nd);
  registry.add<ops::GatherElements>([](Call& call) {
    const Tensor& data = call.input(0);
    gather_elements(call.context(), data, call.input(1),
                    ir::checked_axis(call.op<ops::GatherElements>().axis, data.rank()),
                    call.output());
  });
  registry.add<ops::ScatterND>(scatter_nd).only_if([](const ir::Node& node) {
    return node.op.as<ops::ScatterND>().reduction == ops::ScatterND::Reduction::none;
  });
}

}  // namespace troupe::kernels::cuda
