// Our own products of bytes.

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/quantization/int8_product.hpp"
#include "kernels/cpu/quantization/int8_weights.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

simd::Quantizer quantizer_at(const Call& call, std::size_t scale) {
  return {call.has(scale) ? *data_of<float>(call.input(scale)) : 1,
          static_cast<float>(zero_point(call, scale + 1))};
}

/// What a call's inputs give each column. Scales and zero points may be new for every request.
class ColumnTerms {
 public:
  explicit ColumnTerms(const Int8Weights& weights)
      : sums_(weights.sums()),
        starts_(sums_.size() + simd::widest_panel),
        scales_(starts_.size()),
        biases_(starts_.size()),
        late_biases_(starts_.size()) {}

  /// All of a finish but its destination, its residual and its activation.
  simd::Int8Finish read(const Call& call) {
    simd::Int8Finish finish{starts_.data(), scales_.data(), biases_.data()};
    if (call.has(sums_scale_input)) finish.rounding = quantizer_at(call, sums_scale_input);
    const float unit = 1 / quantizer_at(call, sums_scale_input).scale;
    spread(call, scale_input, unit, scales_);
    spread(call, bias_input, unit, biases_);
    spread(call, late_bias_input, 1, late_biases_);
    finish.late_biases = late_biases_.data();
    // Sums wrap around, as the operators' own do.
    const std::uint32_t zero = zero_point(call, x_zero_input);
    std::ranges::transform(sums_, starts_.begin(), [&](std::int32_t sum) {
      return static_cast<std::int32_t>(0U - zero * static_cast<std::uint32_t>(sum));
    });
    finish.residual_quantizer = quantizer_at(call, residual_scale_input);
    finish.quantizer = quantizer_at(call, y_scale_input);
    finish.stride = std::ssize(sums_);
    return finish;
  }

 private:
  static void spread(const Call& call, std::size_t input, float unit, std::vector<float>& terms) {
    if (!call.has(input)) return;
    const Tensor given = contiguous(call.context(), call.input(input));
    const std::span values(data_of<float>(given), given.size());
    if (values.size() == 1) return void(std::ranges::fill(terms, values[0] * unit));
    std::ranges::transform(values, terms.begin(), [&](float value) { return value * unit; });
  }

  const std::vector<std::int32_t>& sums_;
  std::vector<std::int32_t> starts_;
  std::vector<float> scales_;
  std::vector<float> biases_;
  std::vector<float> late_biases_;
};

/// A matrix product runs as a pointwise convolution along its rows.
class Int8Step {
 public:
  Int8Step(const Call& call, const Int8Product& op, const Int8Weights& weights)
      : op_(op), weights_(weights), terms_(weights) {
    const Shape& x = call.input(0).shape();
    const Shape& w = call.input(1).shape();
    const Shape images = op.is_matmul ? Shape{1, w[1], call.input(0).size() / w[1]} : x;
    const ir::Geometry geometry =
        ir::conv_geometry(op.conv, images, op.is_matmul ? w.concat({1}) : w);
    product_ = op.is_matmul ? x.slice(0, x.rank() - 1).concat({w[0]})
                            : Shape{x[0], w[0]}.concat(geometry.output);
    strides_ = op.is_matmul ? row_major(product_) : channels_last(product_);
    to_channels_last_ = memory_order(op.is_matmul ? row_major(Shape::filled(x.rank(), 2))
                                                  : channels_last(Shape::filled(x.rank(), 2)));
    const bool is_dense = weights.groups() == 1 && !weights.is_depthwise();
    windows_ = Windows(geometry, images.slice(2), weights.groups() * weights.words(),
                       is_dense && weights.words() < 16);
    const PanelMatrix& panels = weights.panels();
    extents_ = {product_.element_count() / w[0], weights.groups(), panels.columns(),
                panels.depth()};
    if (!is_dense) return;
    extents_.strips = panels_for(w[0]);
    extents_.strip_width = simd::panel_width();
  }

  void operator()(Call& call) {
    if (product_ != call.output_shape()) return run_with_larger_residual(call);
    simd::Int8Finish finish = terms_.read(call);
    finish.reals = finish_with(op_.activation, finish.stride);
    finish.reals.streams = outgrows_cache(call);
    Tensor residual;
    if (call.has(residual_input)) {
      residual =
          in_layout(call.context(), broadcast_to(call.input(residual_input), product_), strides_);
      if (residual.dtype() == DType::uint8)
        finish.residual = data_of<std::uint8_t>(residual);
      else
        finish.reals.residual = data_of<float>(residual);
    }
    const Tensor& y = call.output(0, strides_);
    if (y.dtype() == DType::uint8)
      finish.bytes = data_of<std::uint8_t>(y);
    else
      finish.reals.y = data_of<float>(y);
    multiply(call, finish);
  }

 private:
  void run_with_larger_residual(Call& call) {
    const Context& context = call.context();
    simd::Int8Finish finish = terms_.read(call);
    Tensor y = context.allocate(DType::float32, product_, strides_);
    finish.reals.y = data_of<float>(y);
    multiply(call, finish);
    Tensor residual = contiguous(context, call.input(residual_input));
    if (residual.dtype() == DType::uint8) {
      const Tensor bytes =
          std::exchange(residual, context.allocate(DType::float32, residual.shape()));
      simd::dequantize(bytes.values<std::uint8_t>(), finish.residual_quantizer,
                       data_of<float>(residual));
    }
    y = finish_product(context, std::move(y), residual, op_.activation);
    if (!call.has(y_scale_input)) return call.set_output(0, y);
    simd::quantize(contiguous(context, y).values<float>(), finish.quantizer,
                   data_of<std::uint8_t>(call.output()));
  }

  void multiply(const Call& call, const simd::Int8Finish& finish) {
    const Context& context = call.context();
    const Tensor x = weights_.operand(context, transposed(call.input(0), to_channels_last_));
    const Windows::Lines lines{words_of(x)};
    windows_.pad_with(weights_.word_of(zero_point(call, x_zero_input)));
    share_out(context, extents_, [&](Interval pixels, Interval strips) {
      Windows::Room room;
      pixels.in_parts_of(2 * most_block_rows, [&](Interval block) {
        multiply(windows_.rows(context, lines, block, room), strips, finish.from(block.first, 0));
      });
    });
  }

  void multiply(simd::Rows rows, Interval strips, const simd::Int8Finish& finish) const {
    const PanelMatrix& panels = weights_.panels();
    const std::int64_t columns = panels.columns();
    if (weights_.is_depthwise())
      return simd::weigh_int8(weights_.form(), rows, panels.panels(), columns, finish);
    if (weights_.groups() == 1) {
      const std::int64_t left = strips.first * extents_.strip_width;
      return simd::multiply_int8(weights_.form(), rows, panels.panels(0, left),
                                 std::min(strips.last * extents_.strip_width, columns) - left,
                                 finish.from(0, left));
    }
    rows.segment_length = weights_.words();
    for (std::int64_t group = strips.first; group < strips.last; ++group) {
      rows.offset = group * rows.segment_length;
      simd::multiply_int8(weights_.form(), rows, panels.panels(group), columns,
                          finish.from(0, group * columns));
    }
  }

  const Int8Product& op_;
  const Int8Weights& weights_;
  ColumnTerms terms_;
  /// The output, before any residual.
  Shape product_;
  Strides strides_;
  AxisOrder to_channels_last_;
  Windows windows_;
  Extents extents_{};
};

}  // namespace

Kernel build_int8_panels(const Int8Product& product, Blueprint& blueprint) {
  const std::int64_t groups = product.conv.group;
  const ir::ConstantPtr& constant = blueprint.input(1)->constant;
  const auto* const turned = constant->origin<ir::Transposed>();
  const auto weights = blueprint.absorb_through<Int8Weights>(
      1, turned != nullptr ? turned->matrix : constant,
      fmt::format("bytes in {} groups{}", groups, turned != nullptr ? ", transposed" : ""),
      [&](const Tensor& stored) {
        const Tensor given = turned != nullptr ? transposed(stored, {1, 0}) : stored;
        // Where the input's rank is open, nothing has checked the attributes yet.
        ir::divide_dim(given.shape()[0], groups, "the filters");
        return std::make_shared<Int8Weights>(blueprint.context(), given, groups,
                                             &blueprint.arena());
      });
  return [product, weights](Call& call) -> Step { return Int8Step(call, product, *weights); };
}

}  // namespace troupe::kernels::cpu
