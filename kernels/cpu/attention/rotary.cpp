#include "kernels/cpu/attention/rotary.hpp"

#include <algorithm>
#include <array>

#include "graph/ir/attention_ops.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

template <int step>
void turn_pairs(const Rotation& by, const float* __restrict x, std::int64_t partner,
                float* __restrict y) {
  const auto [cosines, sines, pairs, is_interleaved] = by;
  // Two loops, since the compiler cannot tell that the halves of `y` lie apart.
  for (std::int64_t pair = 0; pair < pairs; ++pair)
    y[pair * step] = x[pair * step] * cosines[pair] - x[pair * step + partner] * sines[pair];
  for (std::int64_t pair = 0; pair < pairs; ++pair)
    y[pair * step + partner] =
        x[pair * step] * sines[pair] + x[pair * step + partner] * cosines[pair];
}

void turn_halves(const float* x, const float* cosines, const float* sines, std::int64_t length,
                 std::int64_t split, float* __restrict y) {
  const std::int64_t rest = length - split;
  for (std::int64_t at = 0; at < rest; ++at)
    y[at] = x[at] * cosines[at] - x[split + at] * sines[at];
  for (std::int64_t at = rest; at < length; ++at)
    y[at] = x[at] * cosines[at] + x[at - rest] * sines[at];
}

void rotary(Call& call) {
  const auto& op = call.op<ops::Rotary>();
  const Shape& shape = call.output_shape();
  const Shape places = shape.slice(0, shape.rank() - 1);
  const std::int64_t length = shape.back();
  const std::int64_t angles = op.split > 0 ? length : call.input(1).shape().back();
  const auto rows_of = [&](std::size_t input, std::int64_t count) {
    Shape own = call.input(input).shape();
    own[own.rank() - 1] = count;
    return broadcast_to(with_contiguous_rows(call.context(), broadcast_to(call.input(input), own)),
                        places.concat({count}));
  };
  const std::array<Tensor, 4> operands{call.output(), rows_of(0, length), rows_of(1, angles),
                                       rows_of(2, angles)};
  const auto strides = [&](std::size_t operand) {
    return operands[operand].strides().slice(0, places.rank());
  };
  const RowWalk walk(places, {strides(0), strides(1), strides(2), strides(3)});
  call.context().for_ranges(walk.size(), 2 * length, [&](std::int64_t first, std::int64_t last) {
    walk.visit_each(first, last, [&](const RowWalk::Offsets& at) {
      const auto row = [&](std::size_t operand) {
        return data_of<float>(operands[operand]) + at[operand];
      };
      op.split > 0 ? turn_halves(row(1), row(2), row(3), length, std::min(op.split, length), row(0))
                   : Rotation{row(2), row(3), angles, op.interleaved}.apply(row(1), length, row(0));
    });
  });
}

}  // namespace

void Rotation::apply(const float* x, std::int64_t length, float* y) const {
  is_interleaved ? turn_pairs<2>(*this, x, 1, y) : turn_pairs<1>(*this, x, pairs, y);
  std::copy(x + 2 * pairs, x + length, y + 2 * pairs);
}

void add_rotary_kernel(KernelRegistry& registry) {
  registry.add<ops::Rotary>(rotary).only_if(computes_in_float32);
}

}  // namespace troupe::kernels::cpu
