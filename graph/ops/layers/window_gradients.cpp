// The operators that find the gradients of convolutions and pools.

#include "graph/ops/family.hpp"
#include "graph/ops/layers/windows.hpp"

namespace troupe::ir {
namespace {

void require_result_shape(const Shape& dy, const Shape& result) {
  require(can_agree(dy, result), "dy is {}, but the result is {}", dy, result);
}

/// Checks that convolving `x` with `filters` gives something of the shape of `dy`.
void check_convolving(const ops::Convolving& op, const Shape& x, const Shape& filters,
                      const Shape& dy) {
  const ops::Conv plain{op.conv.window, op.conv.group};
  require_result_shape(dy, op.is_transposed ? filtered_shape(op.conv, x, filters)
                                            : filtered_shape(plain, x, filters));
}

void conv_input_gradient_shape(Inference& node) {
  given_shape(node);
  if (const std::optional<Shape>& x = node.outputs()[0].shape) {
    check_convolving(node.op<ops::ConvInputGradient>().of, *x, node.shape(1), node.shape(0));
  }
}

void conv_weight_gradient_shape(Inference& node) {
  given_shape(node);
  const std::optional<Shape>& filters = node.outputs()[0].shape;
  if (!filters) return;
  check_convolving(node.op<ops::ConvWeightGradient>().of, node.shape(0), *filters, node.shape(1));
  node.set_shape(1, {node.shape(1)[1]});
}

template <class Pool>
void check_pooling(const Pool& op, const Shape& x, const Shape& dy) {
  require_result_shape(dy, x.slice(0, 2).concat(pool_geometry(op.window, op.ceil_mode, x).output));
}

void average_pool_gradient_shape(Inference& node) {
  given_shape(node);
  if (const std::optional<Shape>& x = node.outputs()[0].shape) {
    check_pooling(node.op<ops::AveragePoolGradient>().pool, *x, node.shape(0));
  }
}

void max_pool_gradient_shape(Inference& node) {
  check_pooling(node.op<ops::MaxPoolGradient>().pool, node.shape(1), node.shape(0));
  node.set_shape(0, node.shape(1));
}

template <class Op>
Declaration of_convolution(OpRegistry& registry, std::string_view name, std::string_view summary) {
  Declaration op = registry.define<Op>(name, summary);
  const ops::Convolving& of = op.defaults<Op>().of;
  declare_window(op, of.conv.window, WindowSize::of_filters);
  return op.attribute_at("group", &of.conv.group, "As in Conv.")
      .attribute_at("output_padding", &of.conv.output_padding, "As in ConvTranspose.")
      .attribute_at("output_shape", &of.conv.output_shape, "As in ConvTranspose.")
      .attribute_at("transposed", &of.is_transposed, "Whether it is of a ConvTranspose.");
}

template <class Op>
Declaration of_pool(OpRegistry& registry, std::string_view name, std::string_view summary) {
  Declaration op = registry.define<Op>(name, summary);
  const auto& pool = op.defaults<Op>().pool;
  declare_window(op, pool.window, WindowSize::required);
  return op.attribute_at("ceil_mode", &pool.ceil_mode, "As in the pool.")
      .input("dy", dtypes::floats)
      .output("dX")
      .traits({.strided = true, .channels_last = true, .internal = true});
}

}  // namespace

void define_window_gradients(OpRegistry& registry) {
  of_convolution<ops::ConvInputGradient>(registry, "ConvInputGradient",
                                         "The gradient of a convolution's input.")
      .input("dy", dtypes::floats)
      .input("W", like(0))
      .settings()
      .input("shape", dtypes::int64)
      .output("dX")
      .shapes(conv_input_gradient_shape)
      .traits({.strided = true, .channels_last = true, .internal = true});
  of_convolution<ops::ConvWeightGradient>(registry, "ConvWeightGradient",
                                          "The gradients of a convolution's filters and bias.")
      .input("X", dtypes::floats)
      .input("dy", like(0))
      .settings()
      .input("shape", dtypes::int64)
      .output("dW")
      .optional_output("dB", like(0))
      .shapes(conv_weight_gradient_shape)
      .traits({.strided = true, .internal = true});

  Declaration average = of_pool<ops::AveragePoolGradient>(
      registry, "AveragePoolGradient", "The gradient of an AveragePool's input.");
  average
      .attribute_at("count_include_pad",
                    &average.defaults<ops::AveragePoolGradient>().pool.count_include_pad,
                    "As in the pool.")
      .settings()
      .input("shape", dtypes::int64)
      .shapes(average_pool_gradient_shape);
  of_pool<ops::MaxPoolGradient>(registry, "MaxPoolGradient", "The gradient of a MaxPool's input.")
      .input("X", like(0))
      .shapes(max_pool_gradient_shape);
}

}  // namespace troupe::ir
