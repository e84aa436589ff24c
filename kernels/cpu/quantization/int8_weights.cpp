#include "kernels/cpu/quantization/int8_weights.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

simd::Int8Form form_of_int8(const Tensor& weights) {
  using enum dnnl::cpu_isa;
  const std::int64_t lanes = simd::vector_width();
  if (lanes >= 8 && onednn::has_instructions(lanes == 16 ? avx512_core_vnni : avx2_vnni))
    return simd::Int8Form::quads;
  const auto [least, most] =
      std::ranges::minmax(std::span(data_of<std::int8_t>(weights), weights.size()));
  return least >= -64 && most <= 64 ? simd::Int8Form::narrow_quads : simd::Int8Form::shorts;
}

/// `values` as [..., channel], dense and of `dtype`, with zeros up to `length` channels.
Tensor filled_up(const Context& context, const Tensor& values, DType dtype, std::int64_t length) {
  const Tensor wide = converted(context, values, dtype);
  Shape shape = values.shape();
  const std::int64_t channels = std::exchange(shape[shape.rank() - 1], length);
  if (channels == length) return contiguous(context, wide);
  Tensor filled = context.allocate(dtype, shape);
  clear(context, filled);
  // A few channels are quicker one by one, in long rows.
  const std::int64_t step = channels < 8 ? 1 : channels;
  const std::size_t last = shape.rank() - 1;
  for (std::int64_t first = 0; first < channels; first += step)
    copy(context, narrow(wide, last, first, step), narrow(filled, last, first, step));
  return filled;
}

/// From [4 * words, filter] to [words, filter].
Tensor interleaved(const Context& context, const Tensor& matrix) {
  const std::int64_t filters = matrix.shape()[1];
  Tensor words = context.allocate(DType::float32, {matrix.shape()[0] / 4, filters});
  context.for_each(words.shape()[0], filters, [&, count = filters](std::int64_t row) {
    const std::uint8_t* __restrict const from = data_of<std::uint8_t>(matrix) + 4 * row * count;
    std::uint8_t* __restrict const to = data_of<std::uint8_t>(words) + 4 * row * count;
    for (std::int64_t filter = 0; filter < count; ++filter) {
      for (int byte = 0; byte < 4; ++byte) to[4 * filter + byte] = from[byte * count + filter];
    }
  });
  return words;
}

/// Sums are quicker in 16 bits, which hold that of so many bytes.
constexpr std::int64_t bytes_in_a_short = 256;

std::vector<std::int32_t> filter_sums(const Tensor& weights) {
  std::vector<std::int32_t> sums(weights.shape()[0]);
  const std::int64_t depth = weights.size() / std::ssize(sums);
  const std::int8_t* const all = data_of<std::int8_t>(weights);
  std::vector<std::int16_t> parts(sums.size());
  Interval{0, depth}.in_parts_of(bytes_in_a_short, [&](Interval some) {
    const auto add = [](std::int16_t sum, std::int8_t weight) {
      return static_cast<std::int16_t>(sum + weight);
    };
    std::ranges::fill(parts, 0);
    if (weights.is_contiguous()) {
      for (const std::int8_t* filter = all; std::int16_t& part : parts) {
        part = std::accumulate(filter + some.first, filter + some.last, part, add);
        filter += depth;
      }
    } else {
      for (std::int64_t row = some.first; row < some.last; ++row)
        std::ranges::transform(parts, std::span(all + row * std::ssize(parts), parts.size()),
                               parts.begin(), add);
    }
    std::ranges::transform(sums, parts, sums.begin(), std::plus());
  });
  return sums;
}

/// The same memory, as words.
Tensor words_in(const Tensor& dense, const Shape& shape) {
  return tensor_over(borrow_buffer(data_of(dense), std::make_shared<Tensor>(dense)), DType::float32,
                     shape, row_major(shape));
}

}  // namespace

Int8Weights::Int8Weights(const Context& context, const Tensor& weights, std::int64_t groups,
                         WeightArena* arena)
    : is_depthwise_(cpu::is_depthwise(weights.shape(), groups)),
      groups_(is_depthwise_ ? 1 : groups),
      channels_(is_depthwise_ ? groups : weights.shape()[1]),
      form_(form_of_int8(weights)),
      panels_(context, as_words(context, weights), PanelMatrix::Form::floats, arena),
      sums_(filter_sums(weights)) {}

Tensor Int8Weights::as_words(const Context& context, const Tensor& weights) const {
  const std::int64_t filters = weights.shape()[0];
  const std::int64_t taps = weights.shape().slice(2).element_count();
  if (is_depthwise_)
    return transposed(words_in(converted(context, weights, DType::int32), {filters, taps}), {1, 0});
  if (!weights.is_contiguous() && per_word() == 4 && channels_ % 4 == 0)
    return interleaved(context, transposed(weights, {1, 0}));
  const Tensor by_tap =
      transposed(reshaped(context, weights, {filters, channels_, taps}), {0, 2, 1});
  const Tensor filled = filled_up(context, by_tap, per_word() == 4 ? DType::int8 : DType::int16,
                                  words() * per_word());
  return transposed(words_in(filled, {groups_, filters / groups_, taps * words()}), {0, 2, 1});
}

Tensor Int8Weights::operand(const Context& context, const Tensor& x) const {
  const Shape grouped = x.shape().slice(0, x.rank() - 1).concat({groups_, channels_});
  return filled_up(context, groups_ > 1 ? reshaped(context, x, grouped) : x,
                   per_word() == 4 ? DType::uint8 : DType::int16, words() * per_word());
}

float Int8Weights::word_of(std::uint8_t byte) const {
  return std::bit_cast<float>(byte * (per_word() == 4 ? 0x01010101U : 0x00010001U));
}

}  // namespace troupe::kernels::cpu
