// Operators that slide a window over the spatial axes: convolution and pooling.

#include "graph/ops/layers/windows.hpp"

#include "graph/ops/family.hpp"
#include "graph/ops/math/reductions.hpp"

namespace troupe::ir {
namespace {

template <class Op>
void pool_shape(Inference& node) {
  const Op& op = node.op<Op>();
  const Geometry geometry = pool_geometry(op.window, op.ceil_mode, node.shape(0));
  const Shape shape = node.shape(0).slice(0, 2).concat(geometry.output);
  node.set_shape(0, shape);
  node.set_shape(1, shape);
}

void global_pool_shape(Inference& node) {
  node.require_rank(0, 2, Shape::max_rank);
  node.set_shape(0, node.shape(0).slice(0, 2).concat(Shape::filled(node.rank(0) - 2, 1)));
}

template <class Op>
Declaration windowed(OpRegistry& registry, std::string_view name, std::string_view summary,
                     DTypeSet accepted, WindowSize size) {
  Declaration op = registry.define<Op>(name, summary);
  declare_window(op, op.defaults<Op>().window, size);
  return op.input("X", accepted, "Of shape [N, C, spatial...].")
      .output("Y")
      .traits({.strided = true, .channels_last = true});
}

template <class Op>
Declaration convolution(OpRegistry& registry, std::string_view name, std::string_view summary) {
  return windowed<Op>(registry, name, summary, dtypes::floats, WindowSize::of_filters)
      .input("W", like(0), "The filters.")
      .optional_input("B", like(0), "A bias for each output channel.")
      .attribute("group", &Op::group, "How many separate groups the channels form.")
      .shapes([](Inference& node) { node.set_shape(0, conv_shape(node.op<Op>(), node)); });
}

template <class Op>
Declaration pool(OpRegistry& registry, std::string_view name, std::string_view summary,
                 DTypeSet accepted) {
  return windowed<Op>(registry, name, summary, accepted, WindowSize::required)
      .attribute("ceil_mode", &Op::ceil_mode, "Whether a last, partial window counts.")
      .shapes(pool_shape<Op>);
}

template <ops::Reducer reducer>
void global_pool(Declaration op) {
  op.input("X", dtypes::floats, "Of shape [N, C, spatial...].")
      .output("Y")
      .shapes(global_pool_shape)
      .gradient([](Backward& node) {
        return Terms{reduction_gradient(node, reducer, node.input().axes_from(2), true, true)};
      })
      .traits({.strided = true});
}

Terms global_norm(const Expansion& node) {
  const Term x = node.input();
  const auto p = static_cast<double>(node.op<ops::GlobalLpPool>().p);
  const Term powers = emit(ops::Pow{}, {emit(ops::Abs{}, {x}), x.number(p)});
  return {emit(ops::Pow{}, {emit(ops::ReduceSum{}, {powers, x.axes_from(2)}), x.number(1 / p)})};
}

Terms conv_gradient(Backward& node, const ops::Convolving& op) {
  const Term x = node.input(0);
  const Term filters = node.input(1);
  const Term dy = node.gradient();
  Terms gradients =
      emit(ops::ConvWeightGradient{op}, {x, dy, filters.shape()}, node.wants(2) ? 2 : 1);
  gradients.insert(gradients.begin(), emit(ops::ConvInputGradient{op}, {dy, filters, x.shape()}));
  return gradients;
}

Terms average_pool_gradient(Backward& node) {
  return {emit(ops::AveragePoolGradient{node.op<ops::AveragePool>()},
               {node.gradient(), node.input().shape()})};
}

Terms max_pool_gradient(Backward& node) {
  return {emit(ops::MaxPoolGradient{node.op<ops::MaxPool>()}, {node.gradient(), node.input()})};
}

}  // namespace

void declare_window(Declaration op, const ops::Window& window, WindowSize size) {
  op.attribute_at("kernel_shape", &window.kernel_shape, "The size of the window.");
  if (size == WindowSize::required) op.required();
  op.attribute_at("strides", &window.strides, "How far the window moves.")
      .attribute_at("pads", &window.pads, "The padding before each axis, then after each.")
      .attribute_at("dilations", &window.dilations, "How far apart the window's taps are.")
      .attribute_at("auto_pad", &window.auto_pad, "A rule to use in place of `pads`.",
                    {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

void define_windows(OpRegistry& registry) {
  convolution<ops::Conv>(registry, "Conv", "Convolves `X` with the filters `W`, and adds `B`.")
      .gradient([](Backward& node) {
        const auto& [window, group] = node.op<ops::Conv>();
        return conv_gradient(node, {{window, group}, false});
      });

  convolution<ops::ConvTranspose>(registry, "ConvTranspose",
                                  "The transpose of Conv, which enlarges.")
      .attribute("output_padding", &ops::ConvTranspose::output_padding,
                 "Positions to add at the end of each axis.")
      .attribute("output_shape", &ops::ConvTranspose::output_shape,
                 "The spatial size to reach, in place of `pads`.")
      .gradient([](Backward& node) {
        return conv_gradient(node, {node.op<ops::ConvTranspose>(), true});
      });

  pool<ops::AveragePool>(registry, "AveragePool", "The mean of each window.", dtypes::floats)
      .attribute("count_include_pad", &ops::AveragePool::count_include_pad,
                 "Whether padding counts in the divisor.")
      .gradient(average_pool_gradient);

  pool<ops::MaxPool>(registry, "MaxPool", "The largest element of each window, and its position.",
                     dtypes::floats | DTypeSet{DType::int8, DType::uint8})
      .attribute("storage_order", &ops::MaxPool::storage_order,
                 "Whether positions are counted in column-major order.")
      .optional_output("Indices", DType::int64)
      .traits({.strided = true, .channels_last = true, .reads_halves = true})
      .gradient(max_pool_gradient);

  pool<ops::LpPool>(registry, "LpPool", "The `p`-norm of each window.", dtypes::floats)
      .attribute("p", &ops::LpPool::p, "The order of the norm.");

  registry.define<ops::GlobalLpPool>("GlobalLpPool", "The `p`-norm of each channel.")
      .input("X", dtypes::floats, "Of shape [N, C, spatial...].")
      .attribute("p", &ops::GlobalLpPool::p, "The order of the norm.")
      .output("Y")
      .definition(global_norm);

  global_pool<ops::Reducer::mean>(
      registry.define<ops::GlobalAveragePool>("GlobalAveragePool", "The mean of each channel."));
  global_pool<ops::Reducer::max>(
      registry.define<ops::GlobalMaxPool>("GlobalMaxPool", "The largest of each channel."));
}

}  // namespace troupe::ir
