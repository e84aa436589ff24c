// ONNX Runtime's attention operators, in the formula that the passes fuse.

#include "graph/onnx/formulas.hpp"
#include "graph/onnx/heads.hpp"

namespace troupe::onnx_import {
namespace {

using ir::concat;
using ir::to_the_end;

struct Attending {
  Term query;
  Term key;
  Term value;
  /// Added to the scores, unless it is null.
  Term bias{};

  void add_bias(Term more) {
    if (more) bias = bias ? bias + more : more;
  }
  void allow_only(Term allowed, double penalty) {
    add_bias(where(allowed, query.number(0), penalty));
  }
  Term key_positions() const { return key.length(2).counted(); }

  /// `bounds` has where each item's keys end. If it is twice as long as the batch, it goes on with
  /// where they start.
  Term keys_within(Term bounds) const {
    const Term items = query.length(0);
    const Term padded = concat(0, {bounds, bounds.number(0).expanded(items.unsqueezed({0}))});
    const Term starts =
        where(equals(bounds.length(0), items * 2), padded.sliced(0, items, items * 2), 0);
    const Term ends = bounds.sliced(0, 0, items);
    return emit(ops::And{}, {key_positions() + 1 > starts.unsqueezed({1, 2, 3}),
                             key_positions() < ends.unsqueezed({1, 2, 3})});
  }

  /// The options that Attention and MultiHeadAttention share. `mask` has bounds or flags. `past`
  /// holds the keys that came from a cache, if any did.
  void take_masks(NodeDraft& node, Term mask, Term past) {
    const float penalty = node.take<float>("mask_filter_value").value_or(-10000);
    if (mask) {
      if (mask.rank() > 3)
        fail(ErrorCode::unsupported, "a mask of {} is not supported", mask.type());
      allow_only(mask.rank() == 1   ? keys_within(mask.as(DType::int64))
                 : mask.rank() == 2 ? mask.unsqueezed({1, 2}) > 0
                                    : mask.unsqueezed({1}) > 0,
                 penalty);
    }
    if (!node.take_flag("unidirectional")) return;
    // The first query lines up with the first new key. The last sees every key, however many.
    const Term steps = query.length(2).counted() + 1;
    const Term seen = where(equals(steps, query.length(2)), key.length(2),
                            past ? steps + past.length(-2) : steps);
    allow_only(key_positions() < seen.unsqueezed({1}), hidden_score);
  }

  Term result(NodeDraft& node, float cap = 0) const {
    const float scale = node.take<float>("scale").value_or(0);
    Term scores = matmul(query, key.transposed({0, 1, 3, 2})) *
                  (scale != 0 ? query.number(scale) : usual_scale(query));
    if (cap > 0) scores = cap * emit(ops::Tanh{}, {scores / cap});
    return from_heads(matmul(emit(ops::Softmax{}, {bias ? scores + bias : scores}), value));
  }
};

Terms packed_attention(NodeDraft& node) {
  node.take_only("do_rotary", 0);
  node.take_only("past_present_share_buffer", 0);
  // The length of the past matters only in a shared buffer.
  node.inputs.optional(6);
  const std::int64_t heads = node.take_count("num_heads");
  Term all = matmul(node.term(0), node.term(1));
  if (node.optional_term(2)) all = all + node.term(2);
  const auto sizes = node.take<ir::Integers>("qkv_hidden_sizes");
  const Terms parts = emit(ops::Split{2}, {all, sizes ? all.integers(*sizes) : Term()}, 3);
  Attending attention{in_heads(parts[0], heads), in_heads(parts[1], heads),
                      in_heads(parts[2], heads), node.optional_term(5)};
  const Term past = node.optional_term(4);
  if (past) {
    attention.key = concat(2, {past.picked(0, 0), attention.key});
    attention.value = concat(2, {past.picked(0, 1), attention.value});
  }
  attention.take_masks(node, node.optional_term(3), past);
  return {attention.result(node),
          node.wants_output(1)
              ? concat(0, {attention.key.unsqueezed({0}), attention.value.unsqueezed({0})})
              : Term()};
}

Terms multi_head_attention(NodeDraft& node) {
  if (!node.optional_term(2)) fail(ErrorCode::unsupported, "packed inputs are not supported");
  const std::int64_t heads = node.take_count("num_heads");
  const Term bias = node.optional_term(3);
  const Term width = node.term(0).length(2);
  const auto operand = [&](std::size_t index) {
    Term x = node.term(index);
    if (x.rank() == 4) return x;
    if (bias)
      x = x + bias.sliced(0, width * index,
                          index == 2 ? ir::Quantity(to_the_end) : width * (index + 1));
    x = in_heads(x, heads);
    return index > 0 && node.optional_term(5 + index) ? concat(2, {node.term(5 + index), x}) : x;
  };
  Attending attention{operand(0), operand(1), operand(2), node.optional_term(5)};
  attention.take_masks(node, node.optional_term(4),
                       node.term(1).rank() == 4 ? Term() : node.optional_term(6));
  return {attention.result(node), attention.key, attention.value};
}

/// `positions` are [batch, position]. Features beyond twice the width of the tables stay as they
/// are.
Term rotated(Term x, Term positions, Term cosines, Term sines, bool interleaves) {
  const Term half = cosines.length(1);
  const Term cosine = cosines.picked(0, positions).unsqueezed({1});
  const Term sine = sines.picked(0, positions).unsqueezed({1});
  const Term a = interleaves ? x.sliced(3, 0, half * 2, 2) : x.sliced(3, 0, half);
  const Term b = interleaves ? x.sliced(3, 1, half * 2, 2) : x.sliced(3, half, half * 2);
  const auto joined = [&](Term first, Term second) {
    return interleaves
               ? concat(4, {first.unsqueezed({4}), second.unsqueezed({4})}).reshaped({0, 0, 0, -1})
               : concat(3, {first, second});
  };
  return concat(
      3, {joined(a * cosine - b * sine, a * sine + b * cosine), x.sliced(3, half * 2, to_the_end)});
}

Terms rotary_embedding(NodeDraft& node) {
  node.take_only("is_packed_batching", 0);
  if (node.take<float>("scale").value_or(1) != 1) fail(ErrorCode::unsupported, "scale must be 1");
  const Term given = node.term(0);
  const std::int64_t heads = node.take<std::int64_t>("num_heads").value_or(0);
  const std::int64_t width = node.take<std::int64_t>("rotary_embedding_dim").value_or(0);
  const auto table = [&](std::size_t input) {
    return width > 0 ? node.term(input).sliced(1, 0, width / 2) : node.term(input);
  };
  const Term x = given.rank() == 4 ? given
                 : heads > 0 ? in_heads(given, heads)
                             : given.shaped({given.shape(0, 2), -1, node.term(2).length(1) * 2})
                                   .transposed({0, 2, 1, 3});
  const Term first = node.term(1);
  const Term positions =
      first.rank() == 2 ? first : (first + x.length(2).counted()).unsqueezed({0});
  const Term y = rotated(x, positions, table(2), table(3), node.take_flag("interleaved"));
  return {given.rank() == 4 ? y : from_heads(y)};
}

Terms grouped_attention(NodeDraft& node) {
  node.take_only("smooth_softmax", -1, 0);
  const std::int64_t heads = node.take_count("num_heads");
  const std::int64_t groups = node.take_count("kv_num_heads");
  const Term given = node.term(0);
  Terms parts =
      node.optional_term(1)
          ? Terms{in_heads(given, heads), in_heads(node.term(1), groups),
                  in_heads(node.term(2), groups)}
          : emit(ops::Split{1},
                 {in_heads(given, heads + 2 * groups), given.integers({heads, groups, groups})}, 3);
  const Term steps = given.length(1);
  const Term total = node.term(6).as(DType::int64).reshaped({});
  const Term lengths = node.term(5).as(DType::int64).reshaped({-1}) + 1;
  // A first prompt is padded on the right, and so starts at 0 whatever its length.
  const Term starts = where(equals(total, steps), 0, lengths - steps);
  const Term positions = starts.unsqueezed({1}) + steps.counted();
  const bool interleaves = node.take_flag("rotary_interleaved");
  const Term cosines = node.optional_term(7);
  const Term sines = node.optional_term(8);
  const Term places = node.optional_term(9);
  if (node.take_flag("do_rotary")) {
    require(cosines && sines, "do_rotary needs cos_cache and sin_cache");
    for (Term& part : std::span(parts).first(2))
      part = rotated(part, places ? places : positions, cosines, sines, interleaves);
  }
  for (std::size_t index = 1; index < 3; ++index) {
    const Term past = node.optional_term(2 + index);
    if (!past) continue;
    const Term missing = emit(ops::Max{}, {total - past.length(2), total.number(0)});
    const Term room = emit(ops::Pad{}, {past, past.list({0, 0, 0, 0, 0, 0, missing, 0})});
    parts[index] = emit(ops::TensorScatter{2}, {room, parts[index], starts});
  }
  const auto filled = [&](Term x) { return for_each_head(x.sliced(2, 0, total), parts[0]); };
  require(heads % groups == 0, "num_heads must be a multiple of kv_num_heads");
  Attending attention{parts[0], filled(parts[1]), filled(parts[2]), node.optional_term(10)};
  // No query sees the padding of a prompt, even one that is part of it.
  const Term own = positions.unsqueezed({1, 3});
  const Term last = emit(ops::Min{}, {own, lengths.unsqueezed({1, 2, 3}) - 1});
  const Term keys = attention.key_positions();
  const float cap = node.take<float>("softcap").value_or(0);
  const std::int64_t window = node.take<std::int64_t>("local_window_size").value_or(-1);
  if (window < 0) {
    attention.allow_only(keys < last + 1, hidden_score);
    return {attention.result(node, cap), parts[1], parts[2]};
  }
  // A query whose window holds only padding gives zeros.
  const Term first = own - window + 1;
  attention.allow_only(emit(ops::And{}, {keys + 1 > first, keys < last + 1}), hidden_score);
  return {where((first > last).squeezed({1}), 0, attention.result(node, cap)), parts[1], parts[2]};
}

}  // namespace

void add_attention_formulas(Formulas& formulas) {
  formulas.insert({{"com.microsoft.Attention", packed_attention},
                   {"com.microsoft.GroupQueryAttention", grouped_attention},
                   {"com.microsoft.MultiHeadAttention", multi_head_attention},
                   {"com.microsoft.RotaryEmbedding", rotary_embedding}});
}

}  // namespace troupe::onnx_import
