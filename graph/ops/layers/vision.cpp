#include "graph/ops/family.hpp"
#include "graph/ops/layers/windows.hpp"

namespace troupe::ir {
namespace {

/// An attribute with an entry for each of `count` things, or `usual` for each if it is not given.
Integers per_axis(const Integers& given, std::int64_t count, std::int64_t usual,
                  std::string_view name) {
  require(given.empty() || std::ssize(given) == count, "{} has {} entries, but needs {}", name,
          given.size(), count);
  return given.empty() ? Integers(count, usual) : given;
}

void grid_sample_shape(Inference& node) {
  node.require_rank(0, 3, Shape::max_rank);
  node.require_rank(1, node.rank(0), node.rank(0));
  const Shape& x = node.shape(0);
  const Shape& grid = node.shape(1);
  unify(grid.back(), static_cast<std::int64_t>(x.rank()) - 2,
        "the coordinates and the spatial axes");
  require(x.slice(2).element_count() != 0 || grid.element_count() <= 0,
          "there is nothing to sample");
  node.set_shape(
      0, Shape{unify(x[0], grid[0], "the batches"), x[1]}.concat(grid.slice(1, grid.rank() - 1)));
}

/// Samples each tap of each window, and then applies the filters to those as if they were channels.
Terms deformed_convolution(const Expansion& node) {
  const auto& [conv, groups] = node.op<ops::DeformConv>();
  const Term x = node.input(0);
  const Term w = node.input(1);
  const Term offset = node.input(2);
  if (x.type().shape && x.rank() != 4)
    fail(ErrorCode::unsupported, "it takes only two spatial axes");
  require(conv.window.auto_pad == ops::Window::AutoPad::notset, "it has no auto_pad");
  const Integers strides = per_axis(conv.window.strides, 2, 1, "strides");
  const Integers pads = per_axis(conv.window.pads, 4, 0, "pads");
  const Integers dilations = per_axis(conv.window.dilations, 2, 1, "dilations");
  const Term items = x.length(0) * groups;
  const Term shifts = offset.shaped({items, w.shape(2), 2, offset.shape(2)}).as(DType::float64);
  Terms coordinates;
  for (const std::int64_t axis : {1, 0}) {
    const Term taps = (w.length(2 + axis).counted() * dilations[axis]).along(axis - 4, {});
    const Term stops =
        (offset.length(2 + axis).counted() * strides[axis] - pads[axis]).along(axis - 2, {});
    const Term position = (taps + stops).as(DType::float64) + shifts.picked(3, axis);
    coordinates.push_back(
        ((2 * position + 1) / x.length(2 + axis).as(DType::float64) - 1).unsqueezed({-1}));
  }
  const Term tap_count = w.length(2) * w.length(3);
  const Term stop_count = offset.length(2) * offset.length(3);
  Term samples =
      emit(ops::GridSample{}, {x.shaped({items, x.length(1) / groups, x.shape(2)}),
                               concat(-1, coordinates).shaped({items, tap_count, stop_count, 2})});
  if (node.input(4)) samples = samples * node.input(4).shaped({items, 1, tap_count, stop_count});
  return {emit(ops::Conv{.group = conv.group},
               {samples.shaped({x.length(0), x.length(1) * tap_count, offset.shape(2)}),
                w.reshaped({0, -1, 1, 1}), node.input(3)})};
}

Terms fold_columns(const Expansion& node) {
  const auto& op = node.op<ops::Col2Im>();
  const Term columns = node.input(0);
  const Term image = node.input(1);
  const std::int64_t rank = image.dims().element_count();
  if (rank == dynamic) fail(ErrorCode::unsupported, "the length of image_shape must be known");
  const Integers strides = per_axis(op.strides, rank, 1, "strides");
  const Integers dilations = per_axis(op.dilations, rank, 1, "dilations");
  Integers pads = per_axis(op.pads, 2 * rank, 0, "pads");
  // For each tap and each block, its place in the padded image.
  Term places = image.number(0).reshaped({1, 1});
  std::vector<Quantity> padded{columns.length(0),
                               columns.length(1) / emit(ops::ReduceProd{}, {node.input(2)})};
  const Term planes = image.list(padded);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Term length = image.picked(0, axis) + (pads[axis] + pads[rank + axis]);
    const Term taps = node.input(2).picked(0, axis);
    const Term starts = emit(ops::Range{}, {image.number(0), length - (taps - 1) * dilations[axis],
                                            image.number(static_cast<double>(strides[axis]))});
    places = emit(ops::Flatten{2}, {places.unsqueezed({1, 3}) * length +
                                    (taps.counted() * dilations[axis]).along(-3, {}) + starts});
    padded.emplace_back(length);
  }
  const Term flat = columns.shaped({planes, emit(ops::Size{}, {places})});
  const Term zeros = columns.number(0).expanded(image.list(padded)).reshaped({0, 0, -1});
  const Term sums = emit(ops::ScatterElements{2, ops::ScatterND::Reduction::add},
                         {zeros, places.reshaped({-1}).expanded(flat.shape()), flat});
  for (std::int64_t& pad : pads) pad = -pad;
  const Term whole = sums.shaped(padded);
  return {emit(
      ops::Pad{},
      {whole, image.integers(pads), {}, image.number(static_cast<double>(rank)).counted() + 2})};
}

Terms unpool(const Expansion& node) {
  const auto& op = node.op<ops::MaxUnpool>();
  const Term x = node.input(0);
  const std::int64_t rank = std::ssize(op.kernel_shape);
  const Integers strides = per_axis(op.strides, rank, 1, "strides");
  const Integers pads = per_axis(op.pads, 2 * rank, 0, "pads");
  std::vector<Quantity> dims{x.shape(0, 2)};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    dims.emplace_back((x.length(2 + axis) - 1) * strides[axis] + op.kernel_shape[axis] -
                      pads[axis] - pads[rank + axis]);
  }
  const Term shape = node.input(2) ? node.input(2) : x.list(dims);
  return {emit(ops::ScatterElements{}, {x.number(0).expanded(shape).reshaped({-1}),
                                        node.input(1).reshaped({-1}), x.reshaped({-1})})
              .shaped({shape})};
}

void require_boxes(const Inference& node, std::int64_t numbers) {
  node.require_rank(0, 4, 4);
  node.require_rank(1, 2, 2);
  unify(node.shape(1)[1], numbers, "the numbers of a box and those needed");
}

void roi_align_shape(Inference& node) {
  const auto& op = node.op<ops::RoiAlign>();
  require_boxes(node, 4);
  node.require_rank(2, 1, 1);
  require(op.sampling_ratio >= 0, "sampling_ratio is {}, but cannot be negative",
          op.sampling_ratio);
  const std::int64_t count =
      unify(node.shape(1)[0], node.shape(2)[0], "the boxes and their images");
  node.set_shape(0, Shape{count, node.shape(0)[1]}.concat(
                        checked_shape(Integers{op.output_height, op.output_width})));
}

void roi_pool_shape(Inference& node) {
  require_boxes(node, 5);
  const Integers& size = node.op<ops::MaxRoiPool>().pooled_shape;
  require(size.size() == 2, "pooled_shape has {} entries, but needs 2", size.size());
  node.set_shape(0, Shape{node.shape(1)[0], node.shape(0)[1]}.concat(checked_shape(size)));
}

void suppression_shape(Inference& node) {
  node.require_rank(0, 3, 3);
  node.require_rank(1, 3, 3);
  unify(node.shape(0)[0], node.shape(1)[0], "the batches");
  unify(node.shape(0)[1], node.shape(1)[2], "the boxes and their scores");
  unify(node.shape(0)[2], 4, "the numbers of a box and 4");
  for (std::size_t input = 2; input < 5; ++input) node.require_scalar(input);
  node.set_shape(0, {dynamic, 3});
}

void define_sampling(OpRegistry& registry) {
  using ops::GridSample;
  registry.define<GridSample>("GridSample", "Samples `X` at each point of a grid.")
      .input("X", dtypes::numbers, "Of shape [N, C, spatial...].")
      .input("grid", dtypes::floats, "Points from -1 to 1, innermost axis first.")
      .attribute("mode", &GridSample::mode, "How to interpolate.", {"linear", "nearest", "cubic"})
      .attribute("padding_mode", &GridSample::padding_mode, "What lies outside.",
                 {"zeros", "border", "reflection"})
      .attribute("align_corners", &GridSample::align_corners,
                 "Whether -1 and 1 are the centres of the outer pixels.")
      .output("Y")
      .shapes(grid_sample_shape);

  with_conv_attributes<ops::DeformConv>(
      registry.define<ops::DeformConv>("DeformConv", "Conv whose taps are shifted."))
      .attribute("offset_group", &ops::DeformConv::offset_group,
                 "How many groups of channels have shifts of their own.")
      .input("X", dtypes::floats, "Of shape [N, C, H, W].")
      .input("W", like(0), "The filters.")
      .input("offset", like(0), "For each place of the result, a shift for each tap.")
      .optional_input("B", like(0), "A bias for each filter.")
      .optional_input("mask", like(0), "For each place, a factor for each tap.")
      .output("Y")
      .definition(deformed_convolution);

  registry.define<ops::Col2Im>("Col2Im", "Adds blocks up into an image.")
      .input("input", dtypes::numbers, "Of shape [N, C * taps, blocks].")
      .input("image_shape", dtypes::int64, "The spatial size of the image.")
      .input("block_shape", dtypes::int64, "That of a block.")
      .attribute("strides", &ops::Col2Im::strides, "As for Conv.")
      .attribute("pads", &ops::Col2Im::pads, "As for Conv.")
      .attribute("dilations", &ops::Col2Im::dilations, "As for Conv.")
      .output("output")
      .definition(fold_columns);

  registry.define<ops::MaxUnpool>("MaxUnpool", "Puts the maxima of a MaxPool back among zeros.")
      .input("X", dtypes::floats, "The maxima.")
      .input("I", dtypes::int64, "Their positions.")
      .optional_input("output_shape", dtypes::int64,
                      "The shape of the result, in which `I` counts.")
      .attribute("kernel_shape", &ops::MaxUnpool::kernel_shape, "As in the pool.")
      .required()
      .attribute("strides", &ops::MaxUnpool::strides, "As in the pool.")
      .attribute("pads", &ops::MaxUnpool::pads, "As in the pool.")
      .output("output")
      .definition(unpool);
}

void define_boxes(OpRegistry& registry) {
  using ops::RoiAlign;
  registry.define<RoiAlign>("RoiAlign", "Resamples each box to one size.")
      .input("X", dtypes::floats, "Of shape [N, C, H, W].")
      .input("rois", like(0), "Rows of x1, y1, x2 and y2.")
      .input("batch_indices", dtypes::int64, "The image of each.")
      .attribute("mode", &RoiAlign::mode, "How a cell's samples combine.", {"avg", "max"})
      .attribute("coordinate_transformation_mode", &RoiAlign::coordinate_transformation_mode,
                 "Whether boxes are shifted by half a pixel.", {"half_pixel", "output_half_pixel"})
      .attribute("output_height", &RoiAlign::output_height, "In cells.")
      .attribute("output_width", &RoiAlign::output_width, "In cells.")
      .attribute("sampling_ratio", &RoiAlign::sampling_ratio,
                 "Samples along a cell, or 0 for one a pixel.")
      .attribute("spatial_scale", &RoiAlign::spatial_scale, "A factor for the boxes.")
      .output("Y")
      .shapes(roi_align_shape);

  registry.define<ops::MaxRoiPool>("MaxRoiPool", "The largest pixel in each cell of each box.")
      .input("X", dtypes::floats, "Of shape [N, C, H, W].")
      .input("rois", like(0), "Rows of the image's number, x1, y1, x2 and y2.")
      .attribute("pooled_shape", &ops::MaxRoiPool::pooled_shape,
                 "The height and the width, in cells.")
      .required()
      .attribute("spatial_scale", &ops::MaxRoiPool::spatial_scale, "A factor for the boxes.")
      .output("Y")
      .shapes(roi_pool_shape);

  registry
      .define<ops::NonMaxSuppression>(
          "NonMaxSuppression",
          "The batch, class and number of each box that no better one overlaps.")
      .input("boxes", DType::float32, "Of shape [batch, boxes, 4].")
      .input("scores", DType::float32, "Of shape [batch, classes, boxes].")
      .optional_input("max_output_boxes_per_class", dtypes::int64, "By default 0.")
      .optional_input("iou_threshold", DType::float32, "The most overlap to allow. By default 0.")
      .optional_input("score_threshold", DType::float32, "Scores must be above it.")
      .attribute("center_point_box", &ops::NonMaxSuppression::center_point_box,
                 "Whether a box is a centre and a size, or two corners.")
      .output("selected_indices", DType::int64)
      .shapes(suppression_shape)
      .traits({.sized_by_data = true});
}

}  // namespace

void define_vision(OpRegistry& registry) {
  define_sampling(registry);
  define_boxes(registry);
}

}  // namespace troupe::ir
