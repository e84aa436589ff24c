// The kernels of Attention and FusedAttention.

#include <utility>
#include <vector>

#include "graph/ir/dims.hpp"
#include "graph/ir/internal_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/attention/attend.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

using ops::Attention;

/// With [batch, head, query, feature], the heads go inside the queries, so that merging them again
/// is only a view.
Strides output_layout(const Shape& shape) {
  return shape.rank() == 4 ? strides_in_order(shape, {0, 2, 1, 3}) : row_major(shape);
}

void fused_attention(Call& call) {
  if (call.output_dtype() != DType::float32) refuse_dtype(call.output_dtype());
  const auto& op = call.op<ops::FusedAttention>();
  const std::size_t rank = call.input(1).rank();
  Shape order(ir::axes_in_order(rank));
  std::swap(order[rank - 2], order[rank - 1]);
  attend(
      call.context(),
      {.scale = op.scale, .nan_as_zero = op.nan_as_zero, .mask_fills = op.mask_fills},
      {call.input(0), transposed(call.input(1), order), call.input(2),
       call.has(3) ? call.input(3) : Tensor(), call.output(0, output_layout(call.output_shape()))});
}

void attention(Call& call) {
  const Context& context = call.context();
  const auto floats = [&](std::size_t input) {
    return call.has(input) ? converted(context, call.input(input), DType::float32) : Tensor();
  };
  const auto numbers = [&](std::size_t input) {
    return call.has(input) ? to_integers(call.input(input)) : std::vector<std::int64_t>();
  };
  const Shape& keys = call.input(1).shape();
  const std::vector<std::int64_t> starts = numbers(Attention::start_input);
  const std::vector<std::int64_t> lengths = numbers(Attention::lengths_input);
  for (const std::int64_t length : lengths)
    require(length >= 0 && length <= keys[2], "a length is {}, but there are {} keys", length,
            keys[2]);
  const Shape& shape = call.output_shape();
  const Tensor sinks = call.has(Attention::sinks_input)
                           ? contiguous(context, floats(Attention::sinks_input))
                           : Tensor();
  const Tensor y = context.allocate(DType::float32, shape, output_layout(shape));
  attend(context, call.op<Attention>(),
         {floats(0), call.input(1), call.input(2), floats(Attention::mask_input), y,
          shape[1] / keys[1], starts, lengths, sinks ? data_of<float>(sinks) : nullptr});
  call.set_output(0, y);
}

bool is_within_float32(const ir::Node& node) {
  return node.outputs.size() == 1 && node.op.as<Attention>().softmax_dtype != DType::float64 &&
         !node.any_value([](const ir::Edge& edge) { return edge.type.dtype == DType::float64; });
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) {
  registry.add<ops::FusedAttention>(fused_attention, Engine::simd);
  registry.add<Attention>(attention, Engine::simd).only_if(is_within_float32);
}

}  // namespace troupe::kernels::cpu
