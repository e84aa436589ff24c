#include "kernels/cpu/convolution/panel_convolution.hpp"

#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

/// As [group, tap and channel, filter], or [tap, filter] if it is depthwise.
Tensor filters_as_matrices(const Context& context, const Tensor& weights, std::int64_t groups) {
  const Shape& shape = weights.shape();
  const std::int64_t taps = shape.slice(2).element_count();
  if (is_depthwise(shape, groups)) return transposed(weights.reshape({groups, taps}), {1, 0});
  const Tensor by_tap = transposed(weights.reshape({shape[0], shape[1], taps}), {0, 2, 1});
  return transposed(reshaped(context, by_tap, {groups, shape[0] / groups, taps * shape[1]}),
                    {0, 2, 1});
}

PanelMatrix::Form form_of_filters(const Context& context, const Shape& weights,
                                  std::int64_t groups) {
  using enum PanelMatrix::Form;
  if (is_depthwise(weights, groups)) return floats;
  if (wants_pairs(context)) return pairs;
  return groups > 1 ? floats : PanelMatrix::form_for(weights.slice(1).element_count(), weights[0]);
}

/// From this many channels on, a pixel is long enough to be a segment.
constexpr std::int64_t ample_channels = 64;

}  // namespace

bool is_depthwise(const Shape& weights, std::int64_t groups) {
  return groups > 1 && weights[0] == groups && weights[1] == 1;
}

bool can_pack_filters(const Blueprint& blueprint, std::int64_t groups) {
  const Shape* const shape = blueprint.packable_shape(1);
  // Where the input's rank is open, nothing has checked the attributes yet.
  if (shape == nullptr || shape->rank() < 3 || shape->rank() > 4 || groups < 1) return false;
  const auto [filters, left_over] = std::div((*shape)[0], groups);
  return left_over == 0 &&
         (groups == 1 || is_depthwise(*shape, groups) || filters >= simd::vector_width());
}

std::shared_ptr<const PanelMatrix> pack_filters(Blueprint& blueprint, std::size_t input,
                                                std::int64_t groups) {
  const Context& context = blueprint.context();
  return blueprint.absorb_shared<PanelMatrix>(
      input, fmt::format("filters in {} groups", groups), [&](const Tensor& given) {
        return std::make_shared<PanelMatrix>(context, filters_as_matrices(context, given, groups),
                                             form_of_filters(context, given.shape(), groups),
                                             &blueprint.arena());
      });
}

PanelConvolution::PanelConvolution(const ops::Conv& op, const Shape& input, const Shape& weights,
                                   const PanelMatrix& filters, bool may_read_narrow)
    : filters_(&filters),
      groups_(op.group),
      is_depthwise_(is_depthwise(weights, groups_)),
      geometry_(ir::conv_geometry(op, input, weights)),
      output_(Shape{input[0], weights[0]}.concat(geometry_.output)),
      reads_narrow_(may_read_narrow && input[1] % 2 == 0 &&
                    (!is_depthwise_ || Windows(geometry_, input.slice(2), 0, false).can_slide())),
      windows_(geometry_, input.slice(2), input[1], groups_ == 1 && input[1] < ample_channels,
               reads_narrow_),
      extents_{input[0] * geometry_.output.element_count(), is_depthwise_ ? 1 : groups_,
               filters.columns(), filters.depth()} {
  if (groups_ > 1) return;
  extents_.strip_width = simd::panel_width();
  extents_.strips = packed_size(1, filters.columns()) / extents_.strip_width;
}

void PanelConvolution::convolve(const Context& context, const Tensor& x,
                                const simd::Finish& finish) const {
  share_out(context, extents_, [&](Interval pixels, Interval strips) {
    Windows::Room room;
    convolve(context, {words_of(x)}, pixels, strips, finish.from(pixels.first, 0), room);
  });
}

void PanelConvolution::convolve(const Context& context, Windows::Lines x, Interval pixels,
                                Interval strips, const simd::Finish& finish,
                                Windows::Room& room) const {
  if (is_depthwise_ && windows_.can_slide() && !finish.has_residual() &&
      finish.narrow_residual == nullptr)
    return windows_.weigh(x, pixels, filters_->panels(), finish);
  pixels.in_parts_of(most_block_rows, [&](Interval block) {
    multiply(context, windows_.rows(context, x, block, room), strips,
             finish.from(block.first - pixels.first, 0));
  });
}

void PanelConvolution::multiply(const Context& context, simd::Rows rows, Interval strips,
                                const simd::Finish& finish) const {
  const std::int64_t columns = filters_->columns();
  if (is_depthwise_) return simd::weigh_segments(rows, filters_->panels(), finish);
  if (groups_ == 1) {
    const std::int64_t left = strips.first * extents_.strip_width;
    return filters_->multiply(context, rows, 0,
                              {left, std::min(strips.last * extents_.strip_width, columns)},
                              finish.from(0, left));
  }
  rows.segment_length /= groups_;
  for (std::int64_t group = strips.first; group < strips.last; ++group) {
    rows.offset = group * rows.segment_length;
    filters_->multiply(context, rows, group, {0, columns}, finish.from(0, group * columns));
  }
}

Kernel build_panel_convolution(Blueprint& blueprint, const ops::FusedConv& op,
                               PanelMatrix::Form form) {
  const auto filters = pack_filters(blueprint, 1, op.conv.group);
  if (filters->form() != form) return nullptr;
  return [op, filters](Call& call) -> Step {
    const Shape& input = call.input(0).shape();
    const PanelConvolution convolution(op.conv, input, call.input(1).shape(), *filters);
    return [convolution, from = channels_last(input),
            epilogue =
                Epilogue::of_images(call, convolution.output_shape(), op.activation)](Call& each) {
      const Tensor x = in_layout(each.context(), each.input(0), from);
      epilogue.run(each, [&](const simd::Finish& finish) {
        convolution.convolve(each.context(), x, finish);
      });
    };
  };
}

}  // namespace troupe::kernels::cpu
