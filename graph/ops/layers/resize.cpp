#include "graph/ops/layers/resize.hpp"

#include <algorithm>
#include <cmath>

#include "graph/ir/internal_ops.hpp"
#include "graph/ops/family.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::ir {
namespace {

using ops::Resize;

constexpr std::size_t roi_input = 1;
constexpr std::size_t scales_input = 2;
constexpr std::size_t sizes_input = 3;

/// An input's numbers, if they are known. Exporters leave one out by making it empty.
std::optional<std::vector<double>> known_numbers(const Inference& node, std::size_t input) {
  if (!node.has(input) || node.shape(input).element_count() == 0) return std::vector<double>{};
  if (const Tensor& known = node.value(input)) return to_doubles(known);
  return std::nullopt;
}

/// Whether a float32 has so many binary digits that it must stand for another number.
bool was_rounded(double number) { return std::fmod(number, 0x1p-12) != 0; }

std::int64_t checked_length(double length) {
  require(length >= 0 && length < 0x1p53, "an axis cannot be resized to {}", length);
  return static_cast<std::int64_t>(length);
}

Shape resized(const Inference& node, const Resize& op, const Shape& input) {
  Shape shape = Shape::filled(input.rank(), dynamic);
  if (const auto axes = resizing(node, op, input)) {
    for (std::size_t axis = 0; axis < shape.rank(); ++axis) shape[axis] = (*axes)[axis].length;
  }
  return shape;
}

void resize_gradient_shape(Inference& node) {
  given_shape(node);
  const std::optional<Shape>& input = node.outputs()[0].shape;
  require(!input || can_agree(node.shape(0),
                              resized(node, node.op<ops::ResizeGradient>().resize, *input)),
          "dy does not have the shape of the result");
}

Terms resize_gradient(Backward& node) {
  return {emit(ops::ResizeGradient{node.op<Resize>()},
               {node.gradient(), node.input(roi_input), node.input(scales_input),
                node.input(sizes_input), node.input().shape()})};
}

/// Applies one scale to all of `axes`, so that they fit inside the sizes or cover them.
void keep_aspect_ratio(Resize::AspectRatio policy, const Shape& input,
                       const std::vector<std::size_t>& axes, std::vector<AxisResize>& result) {
  const auto [least, most] =
      std::ranges::minmax(axes, {}, [&](std::size_t axis) { return result[axis].scale(); });
  const AxisResize chosen = result[policy == Resize::AspectRatio::not_larger ? least : most];
  const bool known =
      std::ranges::none_of(axes, [&](std::size_t axis) { return input[axis] == dynamic; });
  for (const std::size_t axis : axes) {
    result[axis].to = chosen.to;
    result[axis].from = chosen.from;
    const double length = static_cast<double>(input[axis]) * chosen.to / chosen.from;
    result[axis].length = known ? checked_length(std::floor(length + 0.5)) : dynamic;
  }
}

Declaration declare_resizing(Declaration op, const Resize& resize) {
  return op.settings()
      .optional_input("roi", dtypes::floats,
                      "The start and then the end of each axis, for tf_crop_and_resize.")
      .optional_input("scales", DType::float32, "A factor for each axis.")
      .optional_input("sizes", dtypes::int64, "A length for each axis, in place of `scales`.")
      .attribute_at("mode", &resize.mode, "The filter.", {"nearest", "linear", "cubic"})
      .attribute_at("coordinate_transformation_mode", &resize.coordinate_transformation_mode,
                    "Where an output position falls in the input.",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})
      .attribute_at("nearest_mode", &resize.nearest_mode, "How a position is rounded.",
                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})
      .attribute_at("keep_aspect_ratio_policy", &resize.keep_aspect_ratio_policy,
                    "How `sizes` is met.", {"stretch", "not_larger", "not_smaller"})
      .attribute_at("axes", &resize.axes, "The axes that the inputs speak of; all if empty.")
      .attribute_at("antialias", &resize.antialias, "Whether the filter widens when shrinking.")
      .attribute_at("exclude_outside", &resize.exclude_outside,
                    "Whether samples outside the input get no weight.")
      .attribute_at("cubic_coeff_a", &resize.cubic_coeff_a, "The cubic filter's parameter.")
      .attribute_at("extrapolation_value", &resize.extrapolation_value,
                    "The result where `roi` leaves the input.");
}

void scale_by(double scale, AxisResize& axis) {
  require(scale > 0, "a scale is {}, but must be positive", scale);
  axis.to = scale;
  if (axis.length == dynamic) return;
  // 10 times 0.7 must come to 7.
  const double exact = static_cast<double>(axis.length) * scale;
  axis.length = checked_length(was_rounded(scale) ? static_cast<float>(exact) : exact);
}

void stretch_to(double size, AxisResize& axis) {
  require(axis.length != 0 || size == 0, "an empty axis cannot be enlarged");
  const std::int64_t old_length = std::exchange(axis.length, checked_length(size));
  if (old_length == 0) return;
  axis.from = static_cast<double>(old_length);
  axis.to = size;
}

}  // namespace

SourcePosition::SourcePosition(Resize::Coordinates mode, const AxisResize& axis, std::int64_t input)
    : numerator(axis.from), denominator(axis.to) {
  using enum Resize::Coordinates;
  const auto last_input = static_cast<double>(input - 1);
  const auto last_output = static_cast<double>(axis.length - 1);
  if (mode == align_corners || mode == tf_crop_and_resize) {
    // The ends of the output lie on those of the region. A lone pixel of a crop is its middle.
    const bool is_lone = axis.length == 1;
    lead = is_lone && mode == tf_crop_and_resize ? 0.5 : 0;
    numerator = (axis.end - axis.start) * last_input;
    denominator = is_lone ? 1 : last_output;
    origin = axis.start * last_input;
    rounds_to_float32 = was_rounded(axis.start) || was_rounded(axis.end);
    return;
  }
  rounds_to_float32 = was_rounded(axis.to);
  if (mode == asymmetric || (mode == pytorch_half_pixel && axis.length == 1)) return;
  if (mode == half_pixel_symmetric) {
    // The middle of the output lies on that of the input.
    lead = -last_output / 2;
    offset = last_input / 2;
    return;
  }
  lead = 0.5;
  offset = mode == tf_half_pixel_for_nn ? 0 : -0.5;
}

std::optional<std::vector<AxisResize>> resizing(const Inference& node, const Resize& op,
                                                const Shape& input) {
  const bool crops = op.coordinate_transformation_mode == Resize::Coordinates::tf_crop_and_resize;
  const auto roi = crops ? known_numbers(node, roi_input) : std::vector<double>{};
  const auto scales = known_numbers(node, scales_input);
  const auto sizes = known_numbers(node, sizes_input);
  if (!roi || !scales || !sizes) return std::nullopt;

  checked_axes(op.axes, input.rank());
  std::vector<std::size_t> axes;
  for (const std::int64_t axis : op.axes) axes.push_back(checked_axis(axis, input.rank()));
  while (op.axes.empty() && axes.size() < input.rank()) axes.push_back(axes.size());
  require(scales->empty() != sizes->empty(), "it needs either scales or sizes, and not both");
  require(scales->size() + sizes->size() == axes.size(), "it has {} scales or sizes for {} axes",
          scales->size() + sizes->size(), axes.size());
  require(!crops || roi->size() == 2 * axes.size(), "roi has {} elements, but {} axes need {}",
          roi->size(), axes.size(), 2 * axes.size());

  std::vector<AxisResize> result;
  for (const std::int64_t dim : input) result.push_back({dim});
  for (std::size_t entry = 0; entry < axes.size(); ++entry) {
    AxisResize& axis = result[axes[entry]];
    if (crops) {
      axis.start = (*roi)[entry];
      axis.end = (*roi)[entry + axes.size()];
      require(std::isfinite(axis.start) && std::isfinite(axis.end), "roi must be finite");
    }
    sizes->empty() ? scale_by((*scales)[entry], axis) : stretch_to((*sizes)[entry], axis);
  }
  if (!sizes->empty() && op.keep_aspect_ratio_policy != Resize::AspectRatio::stretch) {
    keep_aspect_ratio(op.keep_aspect_ratio_policy, input, axes, result);
  }
  return result;
}

void define_resize(OpRegistry& registry) {
  Declaration op = registry.define<Resize>("Resize", "Resamples `X` by `scales`, or to `sizes`.");
  declare_resizing(op.input("X", dtypes::numbers, "The tensor to resample."), op.defaults<Resize>())
      .output("Y")
      .shapes([](Inference& node) {
        node.set_shape(0, resized(node, node.op<Resize>(), node.shape(0)));
      })
      .gradient(resize_gradient)
      .traits({.strided = true, .keeps_layout = true});

  op = registry.define<ops::ResizeBytes>("ResizeBytes", "Cast and Resize.");
  declare_resizing(op.input("X", DType::uint8), op.defaults<ops::ResizeBytes>().resize)
      .output("Y", DType::float32)
      .shapes([](Inference& node) {
        node.set_shape(0, resized(node, node.op<ops::ResizeBytes>().resize, node.shape(0)));
      })
      .traits({.strided = true, .keeps_layout = true, .internal = true, .is_local = true});

  op = registry.define<ops::ResizeGradient>("ResizeGradient", "The gradient of a Resize's input.");
  declare_resizing(op.input("dy", dtypes::floats), op.defaults<ops::ResizeGradient>().resize)
      .input("shape", dtypes::int64)
      .output("dx")
      .shapes(resize_gradient_shape)
      .traits({.strided = true, .keeps_layout = true, .internal = true});
}

}  // namespace troupe::ir
