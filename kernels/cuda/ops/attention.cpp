#include <algorithm>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/ops/normalization.hpp"
#include "kernels/cuda/ops/products.hpp"
#include "kernels/cuda/registry.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cuda {
namespace {

/// cuDNN loads this many halves at once.
constexpr std::int64_t granule = 8;

/// Each new length costs cuDNN a compilation, so a decoder's few queries, whose keys grow with
/// every token, go to plain products.
constexpr std::int64_t least_queries = 16;

bool suits_cudnn(const Call& call) {
  const Shape& shape = call.output_shape();
  if (!dtypes::halves.contains(call.output_dtype()) || shape.rank() != 4 ||
      shape[2] < least_queries || call.op<ops::FusedAttention>().mask_fills) {
    return false;
  }
  const Shape& key = call.input(1).shape();
  const auto fits = [](std::int64_t length) { return length > 0 && length % granule == 0; };
  return fits(key[key.rank() - 2]) && fits(shape[3]) &&
         (call.has(3) ? fits(key.back()) : key.back() > 0);
}

/// `matrices` with one for each head, in strides that cuDNN takes.
Tensor by_head(const Context& context, const Tensor& matrices, const Shape& heads) {
  const Tensor all =
      broadcast_to(matrices, heads.concat(matrices.shape().slice(matrices.rank() - 2)));
  Strides strides = all.strides();
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (all.shape()[axis] == 1) strides[axis] = all.size();
  }
  const auto fits = [](std::int64_t stride) { return stride > 0 && stride % granule == 0; };
  return strides[3] == 1 && std::ranges::all_of(strides.slice(0, 3), fits)
             ? view(all, all.shape(), strides)
             : duplicate(context, all);
}

Attention for_cudnn(Call& call) {
  const Context& context = call.context();
  const Shape& shape = call.output_shape();
  const Shape heads = shape.slice(0, 2);
  Tensor mask;
  if (call.has(3)) {
    const Shape& given = call.input(3).shape();
    const Shape full = Shape::filled(4 - given.rank(), 1)
                           .concat(given)
                           .slice(0, 2)
                           .concat({shape[2], call.input(1).shape().back()});
    mask = in_layout(context, broadcast_to(call.input(3), full), row_major(full));
  }
  // The heads go inside the queries, so that merging them again is only a view.
  return {call.op<ops::FusedAttention>().scale,
          by_head(context, call.input(0), heads),
          by_head(context, flipped(call.input(1)), heads),
          by_head(context, call.input(2), heads),
          mask,
          call.output(0, strides_in_order(shape, {0, 2, 1, 3}))};
}

Tensor masked_scores(const Call& call) {
  const Context& context = call.context();
  const auto& op = call.op<ops::FusedAttention>();
  const Tensor mask = optional_input(call, 3);
  Tensor scores = multiply(context, call.input(0), call.input(1),
                           {.residual = op.mask_fills ? Tensor() : mask}, op.scale);
  if (!op.mask_fills) return scores;
  return map(context, context.allocate(scores.dtype(), ir::broadcast(scores.shape(), mask.shape())),
             "x1 == 0 ? x0 : x1", {scores, mask});
}

Step prepare_attention(Call& /*call*/) {
  return [flash = CudnnOperation()](Call& call) mutable {
    const Context& context = call.context();
    if (suits_cudnn(call) && flash.run(context, for_cudnn(call))) return;
    const auto& op = call.op<ops::FusedAttention>();
    const Tensor scores = masked_scores(call);
    call.set_output(0, multiply(context, softmax(context, scores, {.nan_as_zero = op.nan_as_zero}),
                                call.input(2)));
  };
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) {
  registry.add_prepared<ops::FusedAttention>(prepare_attention).halves(ir::Halves::always);
}

}  // namespace troupe::kernels::cuda
