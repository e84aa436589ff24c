#include <algorithm>

#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

/// Moves the channels of a layout that has them last to the front, and back again.
class Layout {
 public:
  explicit Layout(const Node& node) {
    const std::size_t number =
        node.choice("layout", {"None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
    if (number < 4) return;
    there_ = back_ = ir::axes_in_order(node.text("layout").size());
    std::rotate(there_.begin() + 1, there_.end() - 1, there_.end());
    std::rotate(back_.begin() + 1, back_.begin() + 2, back_.end());
  }

  Term there(Term x) const { return there_.empty() ? x : x.transposed(there_); }
  Term back(Term x) const { return back_.empty() ? x : x.transposed(back_); }

 private:
  Integers there_;
  Integers back_;
};

ops::Window window_of(const Node& node) {
  ops::Window window{node.integers("kernel")};
  const std::size_t axes = window.kernel_shape.size();
  window.strides = node.per_axis("stride", axes, 1);
  const Integers pads = window.pads = node.per_axis("pad", axes, 0);
  window.pads.insert(window.pads.end(), pads.begin(), pads.end());
  if (node.all().contains("dilate")) window.dilations = node.per_axis("dilate", axes, 1);
  return window;
}

void require_filters(const Node& node, Term y) {
  if (y.type().shape)
    ir::unify(y.dims()[1], node.integer("num_filter"), "the filters and num_filter");
}

Terms convolve(const Node& node) {
  const Layout layout(node);
  const Term y = emit(ops::Conv{window_of(node), node.integer("num_group")},
                      {layout.there(node[0]), layout.there(node[1]), node[2]});
  require_filters(node, y);
  return {layout.back(y)};
}

Terms deconvolve(const Node& node) {
  const Layout layout(node);
  ops::ConvTranspose op{window_of(node), node.integer("num_group")};
  const std::size_t axes = op.window.kernel_shape.size();
  const Integers target = node.per_axis("target_shape", axes, 0);
  const bool has_target = std::ranges::any_of(target, std::identity());
  op.output_padding = has_target ? Integers() : node.per_axis("adj", axes, 0);
  if (has_target) op.window.pads.clear();
  Term y = emit(op, {layout.there(node[0]), layout.there(node[1]), node[2]});
  require_filters(node, y);
  for (std::int64_t axis = 0; has_target && axis < std::ssize(target); ++axis) {
    const Term start = (y.length(2 + axis) - target[axis] + 1) / 2;
    y = y.sliced(2 + axis, start, start + target[axis]);
  }
  return {layout.back(y)};
}

/// The sum or the mean of each window, or its maximum.
Term pool_windows(const Node& node, Term x, std::string_view type) {
  ops::Window window = window_of(node);
  const std::size_t axes = window.kernel_shape.size();
  const std::size_t convention = node.choice("pooling_convention", {"valid", "full", "same"});
  bool counts_padding =
      type != "avg" || !node.has("count_include_pad") || node.flag("count_include_pad");
  // The overhang of a last window never counts in a mean, so padding that does becomes data.
  if (type == "avg" && convention != 0 && std::exchange(counts_padding, false) &&
      std::ranges::any_of(window.pads, std::identity())) {
    const Integers pads = std::exchange(window.pads, Integers(2 * axes));
    x = emit(ops::Pad{}, {x, x.integers(pads), {}, x.axes_from(-static_cast<std::int64_t>(axes))});
  }
  for (std::size_t axis = 0; convention != 0 && axis < axes; ++axis) {
    window.pads[axes + axis] +=
        (convention == 1 ? window.strides[axis] : window.kernel_shape[axis]) - 1;
  }
  if (type == "max") return emit(ops::MaxPool{window}, {x});
  const Term mean = emit(ops::AveragePool{window, false, counts_padding}, {x});
  return type == "avg" ? mean : mean * Shape(window.kernel_shape).element_count();
}

Term pool_everything(Term x, std::string_view type) {
  if (type == "max") return emit(ops::GlobalMaxPool{}, {x});
  const Term mean = emit(ops::GlobalAveragePool{}, {x});
  return type == "avg" ? mean : mean * emit(ops::ReduceProd{}, {x.shape(2)}).as(x.dtype());
}

Terms pool(const Node& node) {
  const Layout layout(node);
  const bool is_norm = node.choice("pool_type", {"max", "avg", "sum", "lp"}) == 3;
  const auto raised = [&](Term x, double power) {
    return is_norm ? emit(ops::Pow{}, {x, x.number(power)}) : x;
  };
  const double p = is_norm ? node.real("p_value") : 1;
  const Term x = raised(layout.there(node[0]), p);
  const std::string& type = node.text("pool_type");
  return {layout.back(raised(
      node.flag("global_pool") ? pool_everything(x, type) : pool_windows(node, x, type), 1 / p))};
}

Terms pool_adaptively(const Node& node) {
  Integers size = node.integers("output_size");
  require(size.size() <= 2, "output_size has {} entries", size.size());
  size.resize(2, size.empty() ? 1 : size.front());
  const Term x = node[0];
  if (size == Integers{1, 1}) return {emit(ops::GlobalAveragePool{}, {x})};
  // A matrix with a row for each cell, whose product with a column of pixels is their means.
  const auto averager = [&](std::int64_t axis) {
    const Term length = x.length(2 + axis);
    const Term cells = length.number(static_cast<double>(size[axis])).counted().unsqueezed({1});
    const Term pixels = length.counted();
    const Term covers = emit(ops::And{}, {(pixels + 1) * size[axis] > cells * length,
                                          pixels * size[axis] < (cells + 1) * length})
                            .as(x.dtype());
    return covers / covers.summed({1});
  };
  return {matmul(averager(0), matmul(x, averager(1).transposed({1, 0})))};
}

Terms upsample(const Node& node) {
  const std::int64_t scale = node.integer("scale");
  if (node.choice("sample_type", {"nearest", "bilinear"}) == 1) {
    const std::int64_t side = 2 * scale - scale % 2;
    return {emit(ops::ConvTranspose{{{side, side}, {scale, scale}, Integers(4, scale / 2)},
                                    node.integer("num_filter")},
                 {node[0], node[1]})};
  }
  const ops::Resize nearest{.coordinate_transformation_mode = ops::Resize::Coordinates::asymmetric,
                            .nearest_mode = ops::Resize::Nearest::floor};
  Terms parts;
  for (const Term x : node.inputs())
    parts.push_back(
        emit(nearest, {x, {}, {}, x.list({x.shape(0, 2), node[0].shape(2, 4) * scale})}));
  if (parts.size() == 1) return parts;
  return {node.choice("multi_input_mode", {"concat", "sum"}) == 0 ? concat(1, parts)
                                                                  : emit(ops::Sum{}, parts)};
}

Terms resize_bilinearly(const Node& node) {
  const Term x = node[0];
  const bool is_like = node.choice("mode", {"size", "like"}) == 1;
  const auto side = [&](std::int64_t axis, const std::string& key) -> ir::Quantity {
    if (is_like) return node[1].length(axis);
    if (!node.has("scale_" + key)) return node.integer(key);
    return (x.length(axis).as(DType::float32) * node.real("scale_" + key)).as(DType::int64);
  };
  using ops::Resize;
  const Resize op{Resize::Mode::linear, node.flag("align_corners")
                                            ? Resize::Coordinates::align_corners
                                            : Resize::Coordinates::half_pixel};
  return {emit(op, {x, {}, {}, x.list({x.shape(0, 2), side(2, "height"), side(3, "width")})})};
}

Terms crop(const Node& node) {
  Term x = node[0];
  for (const std::int64_t axis : {0, 1}) {
    const Term length = x.length(2 + axis);
    const auto given = [&](std::string_view key) {
      return length.number(static_cast<double>(node.per_axis(key, 2, 0)[axis]));
    };
    const Term size = node[1] ? node[1].length(2 + axis) : given("h_w");
    const Term start = node.flag("center_crop") ? (length - size) / 2 : given("offset");
    x = x.sliced(2 + axis, start, start + size);
  }
  return {x};
}

std::size_t with_any_bias(const Attributes& given) { return given.flag("no_bias") ? 2 : 3; }

}  // namespace

Translations image_operators() {
  using enum Translation::Rank;
  return {
      // The last three attributes of these two are hints for tuning.
      {"Convolution Convolution_v1 _npx_convolution", "data weight bias",
       "kernel num_filter stride=() dilate=() pad=() num_group=1 no_bias=False layout=None "
       "workspace=1024 cudnn_tune=None cudnn_off=False",
       convolve, by_kernel, with_any_bias},
      {"Deconvolution _npx_deconvolution", "data weight bias",
       "kernel num_filter stride=() dilate=() pad=() adj=() target_shape=() num_group=1 "
       "no_bias=True layout=None workspace=512 cudnn_tune=None cudnn_off=False",
       deconvolve, by_kernel, with_any_bias},
      {"Pooling Pooling_v1 _npx_pooling", "data",
       "kernel=() pool_type=max stride=() pad=() global_pool=False pooling_convention=valid "
       "count_include_pad=None p_value=None layout=None cudnn_off=False",
       pool, by_kernel},
      {"_contrib_AdaptiveAvgPooling2D", "data", "output_size=()", pool_adaptively, of_images},
      {"UpSampling", "data...",
       "scale sample_type num_args=None num_filter=0 multi_input_mode=concat workspace=512",
       upsample, of_images},
      {"_contrib_BilinearResize2D", "data like",
       "height=1 width=1 scale_height=None scale_width=None mode=size align_corners=True",
       resize_bilinearly, of_images,
       [](const Attributes& given) -> std::size_t { return given.text("mode") == "like" ? 2 : 1; }},
      {"Crop", "data...", "num_args=None h_w=(0,0) offset=(0,0) center_crop=False", crop,
       of_images},
      {"depth_to_space", "data", "block_size",
       [](const Node& node) {
         return Terms{emit(ops::DepthToSpace{node.integer("block_size")}, {node[0]})};
       },
       of_images},
      {"space_to_depth", "data", "block_size",
       [](const Node& node) {
         return Terms{emit(ops::SpaceToDepth{node.integer("block_size")}, {node[0]})};
       },
       of_images},
  };
}

}  // namespace troupe::mxnet
