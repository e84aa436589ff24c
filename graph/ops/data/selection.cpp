// Operators that choose, mark or find elements.

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

constexpr DTypeSet comparable = dtypes::numbers | dtypes::boolean | dtypes::string;

Terms compress(const Expansion& node) {
  const std::optional<std::int64_t> axis = node.op<ops::Compress>().axis;
  const Term places = emit(ops::NonZero{}, {node.input(1)}).squeezed({0});
  return {(axis ? node.input() : node.input().reshaped({-1})).picked(axis.value_or(0), places)};
}

/// Whether each position along a new or a kept axis of `chosen` is the one that it holds.
Term marks(Term chosen, Term length, std::int64_t axis) {
  return equals(chosen, length.counted().along(axis, chosen));
}

Terms one_hot(const Expansion& node) {
  const std::int64_t axis = node.op<ops::OneHot>().axis;
  const Term depth = node.input(1).as(DType::int64).reshaped({});
  const Term given = node.input(0).as(DType::int64).unsqueezed({axis});
  const Term is_hot = marks(where(given < 0, given + depth, given), depth, axis);
  return {node.input(2).picked(0, is_hot.as(DType::int64))};
}

Terms hardmax(const Expansion& node) {
  const Term x = node.input();
  const std::int64_t axis = node.op<ops::Hardmax>().axis;
  return {marks(emit(ops::ArgMax{axis}, {x}), x.length(axis), axis).as(x.dtype())};
}

Terms eye_like(const Expansion& node) {
  const auto [dtype, k] = node.op<ops::EyeLike>();
  const Term x = node.input();
  require(!x.type().shape || x.rank() == 2, "the input is {}, but must be a matrix", x.type());
  const Term ones = marks(x.length(0).counted().unsqueezed({1}) + k, x.length(1), -1);
  return {ones.as(dtype != DType::undefined ? dtype : x.dtype())};
}

Terms scatter_into_cache(const Expansion& node) {
  const auto [axis, mode] = node.op<ops::TensorScatter>();
  const Term cache = node.input(0);
  const Term update = node.input(1);
  Term places = update.length(axis).counted().along(axis, update);
  if (node.input(2)) places = places + node.input(2).along(0, update);
  if (mode == ops::TensorScatter::Mode::circular)
    places = emit(ops::Mod{}, {places, cache.length(axis)});
  return {emit(ops::ScatterElements{axis}, {cache, places.expanded(update.shape()), update})};
}

void cache_shape(Inference& node) {
  const Shape& cache = node.shape(0);
  const Shape& update = node.shape(1);
  node.require_rank(1, cache.rank(), cache.rank());
  const std::size_t positions = checked_axis(node.op<ops::TensorScatter>().axis, cache.rank());
  require(positions > 0, "axis cannot be that of the batch");
  for (std::size_t axis = 0; axis < cache.rank(); ++axis) {
    if (axis != positions)
      unify(cache[axis], update[axis], "the sizes of the cache and the update");
  }
  require(cache[positions] == dynamic || update[positions] <= cache[positions],
          "the update has {} positions, but the cache only {}", update[positions],
          cache[positions]);
  if (node.has(2) && node.shape(2).element_count() != 1)
    unify(node.shape(2).element_count(), cache[0], "the number of write_indices and the batch");
  same_shape(node);
}

void unique_shapes(Inference& node) {
  const std::optional<std::int64_t> given = node.op<ops::Unique>().axis;
  Shape shape = given ? node.shape(0) : Shape{node.shape(0).element_count()};
  const std::int64_t length =
      std::exchange(shape[checked_axis(given.value_or(0), shape.rank())], dynamic);
  node.set_shape(0, shape);
  node.set_shape(1, {dynamic});
  node.set_shape(2, {length});
  node.set_shape(3, {dynamic});
}

DType bit_cast_dtype(const Inference& node) {
  const DType to = node.op<ops::BitCast>().to;
  require(to != DType::string &&
              (is_unknown(node.type(0)) || bit_width(to) == bit_width(node.dtype(0))),
          "{} cannot be read as {}, which is not as wide", node.dtype(0), to);
  return to;
}

}  // namespace

void define_selection(OpRegistry& registry) {
  registry
      .define<ops::NonZero>("NonZero",
                            "The positions of the elements that are not zero, as columns.")
      .input("X", comparable, "The tensor to search.")
      .output("Y", DType::int64)
      .shapes([](Inference& node) {
        node.set_shape(0, {static_cast<std::int64_t>(node.rank(0)), dynamic});
      })
      .traits({.sized_by_data = true});
  registry
      .define<ops::Unique>("Unique", "The distinct elements, or the distinct slices along `axis`.")
      .input("X", comparable, "The tensor to search.")
      .attribute("axis", &ops::Unique::axis, "Without one, the tensor is flattened.")
      .attribute("sorted", &ops::Unique::sorted,
                 "Whether they ascend, or come in their first order.")
      .output("Y")
      .optional_output("indices", DType::int64)
      .optional_output("inverse_indices", DType::int64)
      .optional_output("counts", DType::int64)
      .shapes(unique_shapes)
      .traits({.sized_by_data = true});
  registry.define<ops::Compress>("Compress", "The slices for which `condition` is true.")
      .input("input", dtypes::addressable, "The tensor to pick from.")
      .input("condition", dtypes::boolean, "A vector, which may be shorter than the axis.")
      .attribute("axis", &ops::Compress::axis, "Without one, the tensor is flattened.")
      .output("output")
      .definition(compress);
  registry.define<ops::OneHot>("OneHot", "Marks each index along a new axis.")
      .input("indices", dtypes::numbers, "Negative ones count from the end.")
      .input("depth", dtypes::numbers, "The length of the new axis.")
      .input("values", dtypes::addressable, "What stands for off, and for on.")
      .attribute("axis", &ops::OneHot::axis, "Where the new axis goes.")
      .output("output", like(2))
      .definition(one_hot);
  registry
      .define<ops::Hardmax>("Hardmax", "1 for the first largest element along `axis`, and else 0.")
      .input("input", dtypes::floats, "The scores.")
      .attribute("axis", &ops::Hardmax::axis, "The axis to search.")
      .output("output")
      .definition(hardmax);
  registry.define<ops::EyeLike>("EyeLike", "Ones on a diagonal, and zeros elsewhere.")
      .input("input", dtypes::numbers | dtypes::boolean, "A matrix, which gives the shape.")
      .attribute("dtype", &ops::EyeLike::dtype, "By default that of the input.")
      .attribute("k", &ops::EyeLike::k, "How far the diagonal is above the main one.")
      .output("output")
      .definition(eye_like);
  registry
      .define<ops::TensorScatter>("TensorScatter", "A cache with new positions written into it.")
      .input("past_cache", comparable, "Of shape [batch, ...].")
      .input("update", like(0), "The same, but shorter along `axis`.")
      .optional_input("write_indices", dtypes::int64, "Where each item's update starts.")
      .attribute("axis", &ops::TensorScatter::axis, "That of the positions.")
      .attribute("mode", &ops::TensorScatter::mode, "Whether positions wrap around.",
                 {"linear", "circular"})
      .output("present_cache")
      .shapes(cache_shape)
      .gradient(gradient_of_definition)
      .traits({.strided = true, .moves_elements = true, .composite = true})
      .definition(scatter_into_cache);
  registry.define<ops::BitCast>("BitCast", "The same bits as another dtype of the same width.")
      .input("input",
             dtypes::numbers | dtypes::boolean | dtypes::complex | dtypes::float8s | dtypes::packed,
             "The tensor.")
      .attribute("to", &ops::BitCast::to, "The new dtype.")
      .required()
      .output("output", bit_cast_dtype)
      .shapes(same_shape)
      .flat()
      .traits({.moves_elements = true});
}

}  // namespace troupe::ir
