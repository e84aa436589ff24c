#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

Terms take(const Node& node) {
  const std::int64_t axis = node.integer("axis");
  return {node[0].picked(axis, as_positions(node[1], node[0].length(axis), node.text("mode")))};
}

Term pick_along(Term x, Term indices, std::int64_t axis, std::string_view mode) {
  const Term one_each =
      emit(ops::ScatterElements{}, {x.shape(), x.integers({axis}), x.integers({1})});
  const Term positions = as_positions(indices, x.length(axis), mode);
  return emit(ops::GatherElements{axis}, {x, positions.shaped({one_each})});
}

Terms pick(const Node& node) {
  const std::int64_t axis = node.integer("axis");
  const Term picked = pick_along(node[0], node[1], axis, node.text("mode"));
  return {node.flag("keepdims") ? picked : at_least_a_vector(picked.squeezed({axis}))};
}

/// The coordinates are along the first axis of the indices.
Terms gather_by_columns(const Node& node) {
  const Term tuples = emit(ops::Flatten{}, {node[1].as(DType::int64)}).transposed({1, 0});
  const Term picked = emit(ops::GatherND{}, {node[0], tuples});
  return {at_least_a_vector(picked.shaped({node[1].shape(1), picked.shape(1)}))};
}

Terms one_hot(const Node& node) {
  const Term places = node.constant(Tensor::scalar(node.integer("depth"))).counted();
  const Term on = node.constant(Tensor::scalar(node.real("on_value")).cast(node.dtype("dtype")));
  return {
      where(equals(node[0].as(DType::int64).unsqueezed({-1}), places), on, node.real("off_value"))};
}

/// The values, and their positions as int64.
Terms ranked(const Node& node, std::int64_t count) {
  const Term x = node.has("axis") ? node[0] : node[0].reshaped({-1});
  const std::int64_t axis = node.has("axis") ? node.integer("axis") : 0;
  return emit(ops::TopK{axis, !node.flag("is_ascend")},
              {x, x.list({count > 0 ? ir::Quantity(count) : x.length(axis)})}, 2);
}

Terms top_k(const Node& node) {
  const Terms best = ranked(node, node.integer("k"));
  const std::size_t wanted = node.choice("ret_typ", {"indices", "value", "both", "mask"});
  if (wanted == 0) return {best[1].as(node.dtype("dtype"))};
  if (wanted < 3) return {best[0], best[1].as(node.dtype("dtype"))};
  const Term zeros = node.has("axis") ? node[0].zeros() : node[0].zeros().reshaped({-1});
  return {emit(ops::ScatterElements{node.has("axis") ? node.integer("axis") : 0},
               {zeros, best[1], best[0].zeros() + 1})
              .reshaped_like(node[0])};
}

std::int64_t time_axis(const Node& node) {
  require(node.integer("axis") == 0 || node.integer("axis") == 1, "axis must be 0 or 1");
  return node.integer("axis");
}

Terms mask_sequences(const Node& node) {
  const Term x = node[0];
  if (!node[1]) return {x};
  const std::int64_t time = time_axis(node);
  return {
      where(x.length(time).counted().along(time, x) < node[1].as(DType::int64).along(1 - time, x),
            x, node.real("value"))};
}

Terms last_of_sequences(const Node& node) {
  const Term x = node[0];
  const std::int64_t time = time_axis(node);
  if (!node[1]) return {x.picked(time, -1)};
  const Term last = (node[1].as(DType::int64) - 1).unsqueezed({1});
  const Term items = x.length(1 - time).counted().unsqueezed({1});
  return {emit(ops::GatherND{},
               {x, ir::concat(1, time == 0 ? Terms{last, items} : Terms{items, last})})};
}

Terms reverse_sequences(const Node& node) {
  const std::int64_t time = time_axis(node);
  if (!node[1]) return {node[0].sliced(time, -1, -ir::to_the_end, -1)};
  return {emit(ops::ReverseSequence{1 - time, time}, {node[0], node[1].as(DType::int64)})};
}

std::size_t with_any_lengths(const Attributes& given) {
  return given.flag("use_sequence_length") ? 2 : 1;
}

}  // namespace

Translations indexing_operators() {
  using enum Translation::Rank;
  return {
      {"take", "a indices", "axis=0 mode=clip", take},
      {"pick", "data index", "axis=-1 keepdims=False mode=clip", pick},
      {"batch_take", "a indices", "",
       [](const Node& node) {
         return Terms{pick_along(node[0], node[1], 1, "clip").squeezed({1})};
       }},
      {"gather_nd", "data indices", "", gather_by_columns},
      {"one_hot _npx_one_hot", "indices", "depth on_value=1 off_value=0 dtype=float32", one_hot},
      {"topk _npx_topk", "data", "axis=-1 k=1 ret_typ=indices is_ascend=False dtype=float32", top_k,
       unknown, nullptr,
       [](const Attributes& given) -> std::size_t {
         return given.text("ret_typ") == "both" ? 2 : 1;
       }},
      {"sort", "data", "axis=-1 is_ascend=True", [](const Node& node) { return ranked(node, 0); }},
      {"argsort", "data", "axis=-1 is_ascend=True dtype=float32",
       [](const Node& node) { return Terms{ranked(node, 0)[1].as(node.dtype("dtype"))}; }},
      {"SequenceMask", "data sequence_length", "use_sequence_length=False value=0 axis=0",
       mask_sequences, unknown, with_any_lengths},
      {"SequenceLast", "data sequence_length", "use_sequence_length=False axis=0",
       last_of_sequences, unknown, with_any_lengths},
      {"SequenceReverse", "data sequence_length", "use_sequence_length=False axis=0",
       reverse_sequences, unknown, with_any_lengths},
      {"cast_storage", "data", "stype",
       [](const Node& node) {
         return Terms{emit(ops::CastStorage{static_cast<Storage>(
                               node.choice("stype", {"default", "row_sparse", "csr"}))},
                           {node[0]})};
       }},
      {"_sparse_retain sparse_retain", "data indices", "",
       [](const Node& node) {
         return Terms{emit(ops::SparseRetain{}, {node[0], node[1].as(DType::int64)})};
       }},
  };
}

}  // namespace troupe::mxnet
