#include "graph/ops/reductions.hpp"

#include "graph/ops/family.hpp"
#include "troupe/ops/reduction.hpp"

namespace troupe::ir {
namespace {

Shape reduced(const Shape& shape, AxisSet axes, bool keepdims) {
  Shape result;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (!axes[axis] || keepdims) result.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return result;
}

void reduce_shape(Inference& node, bool keepdims, bool noop_with_empty_axes) {
  if (const auto axes = reduced_axes(node, noop_with_empty_axes)) {
    node.set_shape(0, reduced(node.shape(0), *axes, keepdims));
  } else if (keepdims) {
    node.set_shape(0, Shape::filled(node.rank(0), dynamic));
  }
}

template <class Op>
void define_reduce(OpRegistry& registry, std::string_view name, std::string_view summary,
                   DTypeSet accepted = dtypes::numbers) {
  registry.define<Op>(name, summary)
      .input("data", accepted, "The tensor to reduce.")
      .settings()
      .optional_input("axes", dtypes::int64, "The axes to reduce; all by default.")
      .attribute("keepdims", &Op::keepdims, "Whether the reduced axes remain, with size 1.")
      .attribute("noop_with_empty_axes", &Op::noop_with_empty_axes,
                 "Whether no `axes` means none of them, rather than all.")
      .output("reduced")
      .shapes([](Inference& node) {
        reduce_shape(node, node.op<Op>().keepdims, node.op<Op>().noop_with_empty_axes);
      })
      .traits({.strided = true});
}

template <class Op>
void define_arg(OpRegistry& registry, std::string_view name, std::string_view summary) {
  registry.define<Op>(name, summary)
      .input("data", dtypes::numbers, "The tensor to search.")
      .attribute("axis", &Op::axis, "The axis to search.")
      .attribute("keepdims", &Op::keepdims, "Whether that axis remains, with size 1.")
      .attribute("select_last_index", &Op::select_last_index, "Whether the last of equals wins.")
      .output("reduced", DType::int64)
      .shapes([](Inference& node) {
        const std::size_t axis = checked_axis(node.op<Op>().axis, node.rank(0));
        require(node.shape(0)[axis] != 0, "axis {} is empty", axis);
        node.set_shape(0, reduced(node.shape(0), AxisSet().set(axis), node.op<Op>().keepdims));
      });
}

void cumsum_shape(Inference& node) {
  if (const auto axis = node.integer(1)) checked_axis(*axis, node.rank(0));
  same_shape(node);
}

void topk_shape(Inference& node) {
  Shape shape = node.shape(0);
  std::int64_t& length = shape[checked_axis(node.op<ops::TopK>().axis, shape.rank())];
  const std::optional<std::int64_t> k = node.integer(1);
  if (k) {
    require(*k >= 0, "k is {}, but cannot be negative", *k);
    require(length == dynamic || *k <= length, "k is {}, but the axis has only {}", *k, length);
  }
  length = k.value_or(dynamic);
  node.set_shape(0, shape);
  node.set_shape(1, shape);
}

}  // namespace

std::optional<AxisSet> reduced_axes(const Inference& node, bool noop_with_empty_axes) {
  const std::optional<Integers> axes = node.integers(1);
  if (!axes) return std::nullopt;
  if (axes->empty() && !noop_with_empty_axes) return AxisSet((1U << node.rank(0)) - 1);
  return checked_axes(*axes, node.rank(0));
}

void define_reductions(OpRegistry& registry) {
  const DTypeSet ordered = dtypes::numbers | dtypes::boolean;
  define_reduce<ops::ReduceL1>(registry, "ReduceL1", "The sum of magnitudes along `axes`.");
  define_reduce<ops::ReduceL2>(registry, "ReduceL2", "The Euclidean length along `axes`.");
  define_reduce<ops::ReduceLogSum>(registry, "ReduceLogSum",
                                   "The logarithm of the sum along `axes`.");
  define_reduce<ops::ReduceLogSumExp>(registry, "ReduceLogSumExp",
                                      "The logarithm of the sum of exponentials along `axes`.");
  define_reduce<ops::ReduceMax>(registry, "ReduceMax", "The largest along `axes`.", ordered);
  define_reduce<ops::ReduceMean>(registry, "ReduceMean", "The mean along `axes`.");
  define_reduce<ops::ReduceMin>(registry, "ReduceMin", "The smallest along `axes`.", ordered);
  define_reduce<ops::ReduceProd>(registry, "ReduceProd", "The product along `axes`.");
  define_reduce<ops::ReduceSum>(registry, "ReduceSum", "The sum along `axes`.");
  define_reduce<ops::ReduceSumSquare>(registry, "ReduceSumSquare",
                                      "The sum of squares along `axes`.");

  define_arg<ops::ArgMax>(registry, "ArgMax", "The position of the largest element along an axis.");
  define_arg<ops::ArgMin>(registry, "ArgMin",
                          "The position of the smallest element along an axis.");

  registry.define<ops::CumSum>("CumSum", "The running sum along `axis`.")
      .input("x", dtypes::numbers, "The tensor to sum.")
      .settings()
      .input("axis", dtypes::indices, "A scalar.")
      .attribute("exclusive", &ops::CumSum::exclusive,
                 "Whether each sum leaves out its own element.")
      .attribute("reverse", &ops::CumSum::reverse, "Whether it runs from the end.")
      .output("y")
      .shapes(cumsum_shape);

  registry.define<ops::TopK>("TopK", "The `K` largest elements along an axis, and their positions.")
      .input("X", dtypes::numbers, "The tensor to search.")
      .settings()
      .input("K", dtypes::int64, "How many to take.")
      .attribute("axis", &ops::TopK::axis, "The axis to search.")
      .attribute("largest", &ops::TopK::largest, "If false, the smallest instead.")
      .attribute("sorted", &ops::TopK::sorted, "Whether they must be in order. They always are.")
      .output("Values")
      .optional_output("Indices", DType::int64)
      .shapes(topk_shape);
}

}  // namespace troupe::ir
