#include "troupe/ops/indexing.hpp"

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

void gather_shape(Inference& node) {
  const Shape& data = node.shape(0);
  const std::size_t axis = checked_axis(node.op<ops::Gather>().axis, data.rank());
  node.set_shape(0, data.slice(0, axis).concat(node.shape(1)).concat(data.slice(axis + 1)));
}

void gather_elements_shape(Inference& node) {
  const Shape& data = node.shape(0);
  const Shape& indices = node.shape(1);
  const std::size_t picked = checked_axis(node.op<ops::GatherElements>().axis, data.rank());
  node.require_rank(1, data.rank(), data.rank());
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    require(axis == picked || data[axis] == dynamic || indices[axis] <= data[axis],
            "indices is longer than data on axis {}", axis);
  }
  node.set_shape(0, indices);
}

/// The shape of all the slices of data that the tuples in indices point to, if it is known.
std::optional<Shape> indexed_slices(const Inference& node, std::int64_t batch_dims) {
  node.require_rank(1, 1, Shape::max_rank);
  const Shape& data = node.shape(0);
  const Shape& indices = node.shape(1);
  require(batch_dims >= 0 && std::cmp_less(batch_dims, std::min(data.rank(), indices.rank())),
          "batch_dims is {}, but must be from 0 to below both ranks", batch_dims);
  for (std::int64_t axis = 0; axis < batch_dims; ++axis) {
    unify(data[axis], indices[axis], "the batch dimensions");
  }
  if (indices.back() == dynamic) return std::nullopt;
  require(std::cmp_less_equal(indices.back(), data.rank() - batch_dims),
          "each index has {} coordinates, but data has only {} axes for them", indices.back(),
          data.rank() - batch_dims);
  return indices.slice(0, indices.rank() - 1).concat(data.slice(batch_dims + indices.back()));
}

void gather_nd_shape(Inference& node) {
  if (const auto slices = indexed_slices(node, node.op<ops::GatherND>().batch_dims)) {
    node.set_shape(0, *slices);
  }
}

void scatter_nd_shape(Inference& node) {
  if (const auto slices = indexed_slices(node, 0)) {
    node.require_rank(2, slices->rank(), slices->rank());
    for (std::size_t axis = 0; axis < slices->rank(); ++axis) {
      unify(node.shape(2)[axis], (*slices)[axis], "the sizes of updates and of what is indexed");
    }
  }
  same_shape(node);
}

void reverse_sequence_shape(Inference& node) {
  const auto [batch_axis, time_axis] = node.op<ops::ReverseSequence>();
  require(std::min(batch_axis, time_axis) == 0 && std::max(batch_axis, time_axis) == 1,
          "batch_axis and time_axis are {} and {}, but one must be 0 and the other 1", batch_axis,
          time_axis);
  node.require_rank(0, 2, Shape::max_rank);
  node.require_rank(1, 1, 1);
  unify(node.shape(0)[batch_axis], node.shape(1)[0], "the batch size and the number of lengths");
  same_shape(node);
}

}  // namespace

void define_indexing(OpRegistry& registry) {
  constexpr Traits picks{.moves_elements = true};

  registry.define<ops::Gather>("Gather", "Picks slices of `data` along one axis.")
      .input("data", dtypes::addressable, "The tensor to pick from.")
      .input("indices", dtypes::indices, "Positions; negative ones count from the end.")
      .attribute("axis", &ops::Gather::axis, "The axis that `indices` points into.")
      .output("output")
      .shapes(gather_shape)
      .traits(picks);

  registry
      .define<ops::GatherElements>("GatherElements", "Picks an element of `data` for each index.")
      .input("data", dtypes::addressable, "The tensor to pick from.")
      .input("indices", dtypes::indices, "Positions along the axis, of the rank of `data`.")
      .attribute("axis", &ops::GatherElements::axis, "The axis that `indices` points into.")
      .output("output")
      .shapes(gather_elements_shape)
      .traits(picks);

  registry.define<ops::GatherND>("GatherND", "Picks a slice of `data` for each tuple of indices.")
      .input("data", dtypes::addressable, "The tensor to pick from.")
      .input("indices", dtypes::int64, "Tuples of positions, in the last axis.")
      .attribute("batch_dims", &ops::GatherND::batch_dims, "How many leading axes both share.")
      .output("output")
      .shapes(gather_nd_shape)
      .traits(picks);

  registry.define<ops::ReverseSequence>("ReverseSequence", "Reverses the start of each sequence.")
      .input("input", dtypes::addressable, "A batch of sequences.")
      .input("sequence_lens", dtypes::int64, "How much of each to reverse.")
      .attribute("batch_axis", &ops::ReverseSequence::batch_axis, "The axis of the sequences.")
      .attribute("time_axis", &ops::ReverseSequence::time_axis, "The axis to reverse along.")
      .output("Y")
      .shapes(reverse_sequence_shape)
      .traits({.strided = true, .moves_elements = true});

  registry
      .define<ops::ScatterND>("ScatterND", "`data` with a slice updated for each tuple of indices.")
      .input("data", dtypes::numbers | dtypes::boolean | dtypes::string,
             "The tensor to start from.")
      .input("indices", dtypes::int64, "Tuples of positions, in the last axis.")
      .input("updates", like(0), "A slice for each tuple.")
      .attribute("reduction", &ops::ScatterND::reduction, "How an update meets the old value.",
                 {"none", "add", "mul", "max", "min"})
      .output("output")
      .shapes(scatter_nd_shape);
}

}  // namespace troupe::ir
