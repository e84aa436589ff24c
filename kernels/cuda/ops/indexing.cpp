#include "kernels/cuda/ops/indexing.hpp"

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/ops/stored_weights.hpp"
#include "kernels/cuda/registry.hpp"
#include "support/fail.hpp"
#include "troupe/ops/indexing.hpp"
#include "troupe/ops/sparse.hpp"

namespace troupe::kernels::cuda {
namespace {

using Reduction = ops::ScatterND::Reduction;

/// Which slices of a tensor some tuples of indices point to.
struct Picking {
  std::size_t first_axis;
  std::int64_t coordinates;
  std::int64_t slices_per_batch;
  bool shares_indices = false;
  bool scatters = false;
  bool adds = false;
};

void move_slices(const Call& call, const Tensor& whole, const Tensor& slices,
                 const Picking& picking) {
  if (slices.size() == 0) return;
  const Shape& shape = whole.shape();
  const Tensor indices = contiguous(call.context(), call.input(1));
  const auto bytes_in = [&](std::int64_t count) {
    return static_cast<std::int64_t>(byte_size(whole.dtype(), count));
  };
  const std::int64_t slice =
      bytes_in(shape.slice(picking.first_axis + picking.coordinates).element_count());
  const std::int64_t piece =
      picking.adds ? bytes_in(1)
                   : common_power_of_two(16, {slice, address_of(whole), address_of(slices)});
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
  Program program{"slices.cuh", "SliceArguments", "add_slices", {indices.dtype(), whole.dtype()}};
  if (!picking.adds) {
    program.function = "move_slices";
    program.settings = {indices.dtype(), static_cast<int>(piece), picking.scatters};
  }
  Stream::of(call.context()).run(program, {arguments.threads}, &arguments);
}

void gather(Call& call) {
  const std::size_t axis = ir::checked_axis(call.op<ops::Gather>().axis, call.input(0).rank());
  move_slices(call, contiguous(call.context(), call.input(0)), call.output(),
              {axis, 1, call.input(1).size(), true});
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
  picking.adds = call.op<ops::ScatterND>().reduction == Reduction::add;
  move_slices(call, result, call.input(2), picking);
}

/// The inputs of `element_at`, and what it raises.
std::pair<MapInputs, device::Fault*> pointing_into(const Context& context, const Tensor& data,
                                                   const Tensor& indices, std::size_t axis) {
  Strides others = data.strides();
  const std::int64_t step = std::exchange(others[axis], 0);
  const std::int64_t length = data.shape()[axis];
  return {{address_of(data), MapInput::position(others), indices, step, length},
          watch(context, [=](const Fault& fault) {
            return ir::index_out_of_range(fault.value, axis, length);
          })};
}

void scatter_elements(Call& call) {
  const Context& context = call.context();
  const auto& op = call.op<ops::ScatterElements>();
  const Tensor& result = call.output();
  copy(context, call.input(0), result);
  const bool adds = op.reduction == Reduction::add;
  const Tensor updates = adds ? call.input(2) : as_bits(call.input(2));
  auto [inputs, fault] =
      pointing_into(context, result, call.input(1), ir::checked_axis(op.axis, result.rank()));
  inputs.emplace_back(updates);
  map(context, context.allocate(DType::boolean, updates.shape()),
      adds ? "update_element<true>(x0, x1, x2, x3, x4, x5, arguments.fault)"
           : "update_element<false>(x0, x1, x2, x3, x4, x5, arguments.fault)",
      inputs, fault);
}

/// Sums are made with atomics, so their order is not fixed.
template <class Op>
bool can_scatter(const ir::Node& node) {
  const Reduction reduction = node.op.as<Op>().reduction;
  const DType dtype = node.outputs[0]->type.dtype;
  return reduction == Reduction::none ||
         (reduction == Reduction::add && (dtype == DType::float32 || dtype == DType::float64));
}

void embed(Call& call) {
  const Tensor& table = call.input(1);
  const Tensor ids = reshaped(call.context(), call.input(0), {call.input(0).size(), 1});
  const std::int64_t length = table.size() / table.shape()[0];
  const Tensor rows = as_bits(reshaped(call.context(), call.output(), {ids.size(), length}));
  map(call.context(), rows,
      "reinterpret_cast<const T*>(x0)[minimum(maximum(narrow<int64>(x1), 0LL), x2) * x3 + x4]",
      {address_of(table), ids, table.shape()[0] - 1, length, MapInput::place_along(1, 2)});
}

}  // namespace

void gather_elements(const Context& context, const Tensor& data, const Tensor& indices,
                     std::size_t axis, const Tensor& target) {
  const auto [inputs, fault] = pointing_into(context, data, indices, axis);
  map(context, as_bits(target), "element_at<T>(x0, x1, x2, x3, x4, arguments.fault)", inputs,
      fault);
}

void add_indexing_kernels(KernelRegistry& registry) {
  registry.add_built<ops::Gather>([](Blueprint& blueprint) -> Kernel {
    if (Kernel stored = build_stored_gather(blueprint)) return stored;
    return [](Call& /*call*/) { return gather; };
  });
  registry.add<ops::GatherND>(gather_nd);
  registry.add<ops::GatherElements>([](Call& call) {
    const Tensor& data = call.input(0);
    gather_elements(call.context(), data, call.input(1),
                    ir::checked_axis(call.op<ops::GatherElements>().axis, data.rank()),
                    call.output());
  });
  registry.add<ops::ScatterND>(scatter_nd)
      .only_if(can_scatter<ops::ScatterND>)
      .halves(ir::Halves::never);
  registry.add<ops::ScatterElements>(scatter_elements)
      .only_if(can_scatter<ops::ScatterElements>)
      .halves(ir::Halves::never);
  registry.add<ops::Embedding>(embed);
}

}  // namespace troupe::kernels::cuda
