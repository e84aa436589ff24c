// Scaling each channel is a depthwise convolution with one tap, so it runs on that kernel.

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

using ops::FusedBatchNorm;

void normalise_parts(Call& call, const std::vector<float>& scales, const Strides& strides) {
  const Context& context = call.context();
  std::vector<Tensor> parts;
  for (std::size_t input = FusedBatchNorm::first_part; input < call.input_count(); ++input) {
    const Tensor& part = call.input(input);
    if (part.size() > 0) parts.push_back(in_layout(context, part, channels_last(part.shape())));
  }
  const Tensor& y = call.output(0, strides);
  const std::int64_t channels = y.shape()[1];
  simd::Finish finish = finish_with(call.op<FusedBatchNorm>().activation, channels);
  aim_at(y, finish);
  finish.bias = data_of<float>(call.input(1));
  context.for_ranges(y.size() / channels, channels, [&](std::int64_t first, std::int64_t last) {
    Interval{first, last}.in_parts_of(most_block_rows, [&](Interval pixels) {
      std::int64_t left = 0;
      for (const Tensor& part : parts) {
        const std::int64_t length = part.shape()[1];
        in_blocks_of_rows({data_of<float>(part) + pixels.first * length, length, 1}, pixels.size(),
                          length, finish.from(pixels.first, left),
                          [&](simd::Rows rows, const simd::Finish& place) {
                            simd::weigh_segments(rows, &scales[left], place);
                          });
        left += length;
      }
    });
  });
}

Step prepare_fused_batch_norm(Call& call) {
  // The kernel reads whole vectors of weights.
  std::vector<float> scales(call.input(0).size() + simd::widest_panel);
  std::copy_n(data_of<float>(call.input(0)), call.input(0).size(), scales.begin());
  return [scales = std::move(scales), strides = channels_last(call.output_shape())](Call& each) {
    normalise_parts(each, scales, strides);
  };
}

}  // namespace

void add_fused_batch_norm_kernel(KernelRegistry& registry) {
  registry.add_prepared<FusedBatchNorm>(prepare_fused_batch_norm, Engine::simd);
}

}  // namespace troupe::kernels::cpu
