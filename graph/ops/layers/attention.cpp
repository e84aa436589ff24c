// The CPU has a kernel for each operator here that has a definition. The definitions serve other
// devices, float64, gradients and export.

#include <cmath>
#include <limits>

#include "graph/ir/attention_ops.hpp"
#include "graph/ops/family.hpp"
#include "graph/ops/layers/heads.hpp"
#include "graph/ops/math/products.hpp"

namespace troupe::ir {
namespace {

using ops::Attention;
using Gqa = ops::GroupQueryAttention;

/// What is added to the score of a key that a query may not see.
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Keys or values, with each head repeated for the group of the query's heads that shares it.
Term for_each_head(Term x, Term query) {
  if (x.dims()[1] != dynamic && x.dims()[1] == query.dims()[1]) return x;
  return x.unsqueezed({2})
      .expanded(x.list({1, 1, query.length(1) / x.length(1), 1, 1}))
      .shaped({x.length(0), query.length(1), x.length(2), x.length(3)});
}

/// Attention in the formula that the passes fuse.
class AttentionFormula {
 public:
  explicit AttentionFormula(const Expansion& node)
      : node_(node),
        op_(node.op<Attention>()),
        query_(node.input(0)),
        key_(node.input(1).as(query_.dtype())) {}

  Terms outputs() const {
    // Scaling comes before the product, which might overflow 16 bits otherwise.
    const Term product =
        matmul(query_ * scale(), for_each_head(key_, query_).transposed({0, 1, 3, 2}));
    const float cap = op_.softcap;
    const Term capped = cap > 0 ? cap * emit(ops::Tanh{}, {product / cap}) : product;
    const Term bias = all_bias();
    // A blind query's bias is dropped so that no NaN arises, even in a gradient.
    const Term is_blind =
        op_.blind_as_zero && bias
            ? equals(emit(ops::ReduceMax{}, {bias, bias.integers({-1})}), hidden_score)
            : Term();
    const auto unless_blind = [&](Term x) { return is_blind ? where(is_blind, 0, x) : x; };
    const auto masked = [&](Term amounts) {
      return op_.mask_fills ? where(equals(amounts, 0), capped, amounts) : capped + amounts;
    };
    Term weights = softmax(bias ? masked(unless_blind(bias)) : capped);
    if (op_.nan_as_zero) weights = where(emit(ops::IsNaN{}, {weights}), 0, weights);
    const Term y =
        unless_blind(matmul(weights, for_each_head(node_.input(2), query_).as(query_.dtype())));
    if (node_.output_count == 1) return {y};
    return {y, op_.stage == 0           ? product
               : op_.stage == 3         ? unless_blind(weights)
               : op_.stage == 2 && bias ? masked(bias)
                                        : capped};
  }

 private:
  Term scale() const {
    if (!op_.scales_by_depth) return query_.number(op_.scale);
    const std::int64_t depth = query_.dims()[3];
    return depth != dynamic ? query_.number(op_.scale / std::sqrt(depth))
                            : op_.scale / square_root(query_.length(3).as(query_.dtype()));
  }

  Term whole_mask() const {
    const Term mask = node_.input(Attention::mask_input);
    if (!mask || !op_.pads_mask) return mask;
    const Term keys = key_.length(2);
    const Term missing = emit(ops::Max{}, {keys - mask.length(-1), keys.number(0)});
    return emit(ops::Pad{},
                {mask, mask.list({0, missing}), mask.number(hidden_score), mask.integers({-1})});
  }

  /// Which keys each query may see, or null for all.
  Term visible() const {
    Term allowed;
    const auto allow_only = [&](Term more) {
      allowed = allowed ? emit(ops::And{}, {allowed, more}) : more;
    };
    const auto for_each_item = [&](std::size_t input) {
      return node_.input(input).reshaped({-1, 1, 1, 1});
    };
    if (op_.left || op_.right) {
      const Term steps = query_.length(2).counted().unsqueezed({1});
      const Term own = node_.input(Attention::start_input)
                           ? steps + for_each_item(Attention::start_input)
                           : steps;
      const Term distance = key_.length(2).counted() - own;
      if (op_.left) allow_only(distance + 1 > -*op_.left);
      if (op_.right) {
        const Term is_near = distance - 1 < *op_.right;
        allow_only(op_.last_sees_all
                       ? emit(ops::Or{}, {is_near, equals(steps + 1, query_.length(2))})
                       : is_near);
      }
    }
    if (node_.input(Attention::lengths_input))
      allow_only(key_.length(2).counted() < for_each_item(Attention::lengths_input));
    return allowed;
  }

  /// The mask, with the keys that are out of sight hidden too. It may be null.
  Term all_bias() const {
    const Term mask = whole_mask();
    const Term allowed = visible();
    return allowed ? where(allowed, mask ? mask : query_.number(0), hidden_score) : mask;
  }

  Term softmax(Term scores) const {
    const DType own = scores.dtype();
    // A Softmax of 16 bits works in float32 anyway.
    const bool is_own = op_.softmax_dtype == DType::undefined ||
                        (op_.softmax_dtype == DType::float32 && dtypes::halves.contains(own));
    const auto shares = [&](Term of) {
      return emit(ops::Softmax{}, {of.as(is_own ? own : op_.softmax_dtype)}).as(own);
    };
    const Term sinks = node_.input(Attention::sinks_input);
    if (!sinks) return shares(scores);
    const Term column = sinks.reshaped({1, -1, 1, 1}).expanded(sinks.list({scores.shape(0, 3), 1}));
    return shares(concat(3, {scores, column})).sliced(3, 0, -1);
  }

  const Expansion& node_;
  const Attention& op_;
  const Term query_;
  const Term key_;
};

void attention_shapes(Inference& node) {
  const auto& op = node.op<Attention>();
  for (std::size_t input = 0; input < 3; ++input) node.require_rank(input, 4, 4);
  const Shape& query = node.shape(0);
  const Shape& key = node.shape(1);
  const Shape& value = node.shape(2);
  const std::int64_t groups = unify(key[1], value[1], "the heads of the keys and the values");
  require(groups == dynamic || query[1] == dynamic || (groups > 0 && query[1] % groups == 0),
          "{} heads of keys cannot serve {} heads of queries", groups, query[1]);
  Shape scores = matmul_shape(query, {key[0], query[1], key[3], key[2]});
  if (node.has(Attention::mask_input)) {
    node.require_rank(Attention::mask_input, op.pads_mask ? 1 : 0, 4);
    Shape mask = node.shape(Attention::mask_input);
    if (op.pads_mask && (scores[3] == dynamic || mask.back() <= scores[3]))
      mask[mask.rank() - 1] = 1;
    scores = broadcast(scores, mask);
  }
  for (const std::size_t input : {Attention::start_input, Attention::lengths_input}) {
    if (node.has(input) && node.shape(input).element_count() != 1)
      unify(node.shape(input).element_count(), scores[0], "the number of lengths and the batch");
  }
  if (node.has(Attention::sinks_input))
    unify(node.shape(Attention::sinks_input).element_count(), scores[1], "the sinks and the heads");
  node.set_shape(0, matmul_shape(scores, {value[0], query[1], value[2], value[3]}));
  node.set_shape(1, scores);
}

/// How many of `count` positions a sliding cache has dropped.
Term dropped_after(Term count, Term capacity, std::int64_t window) {
  const Term at_once = capacity - window + 1;
  return (emit(ops::Max{}, {count - capacity, count.number(0)}) + at_once - 1) / at_once * at_once;
}

/// `length` positions of each item's cache, from its `first` on. Those outside repeat the nearest.
Term shifted(Term cache, Term first, Term length) {
  const Term places = first.reshaped({-1, 1, 1, 1}) + length.counted().unsqueezed({1});
  return emit(ops::GatherElements{2},
              {cache, places.clipped(0, cache.length(2) - 1)
                          .expanded(cache.list({cache.shape(0, 2), length, cache.shape(3)}))});
}

Terms attend_in_groups(const Expansion& node) {
  const auto& op = node.op<Gqa>();
  const std::int64_t heads = op.num_heads;
  const std::int64_t groups = op.kv_num_heads;
  const Term given = node.input(Gqa::query);
  Terms parts =
      node.input(Gqa::key)
          ? Terms{in_heads(given, heads), in_heads(node.input(Gqa::key), groups),
                  in_heads(node.input(Gqa::value), groups)}
          : emit(ops::Split{1},
                 {in_heads(given, heads + 2 * groups), given.integers({heads, groups, groups})}, 3);
  const Term steps = given.length(1);
  const Term total = node.input(Gqa::total_length).as(DType::int64).reshaped({});
  const Term lengths = node.input(Gqa::last_positions).as(DType::int64).reshaped({-1}) + 1;
  // A first prompt is padded on the right, and so starts at 0 whatever its length.
  const Term starts = where(equals(total, steps), 0, lengths - steps);
  if (op.do_rotary) {
    const Term positions = node.input(Gqa::positions) ? node.input(Gqa::positions)
                                                      : starts.unsqueezed({1}) + steps.counted();
    for (Term& part : std::span(parts).first(2)) {
      part = emit(ops::Rotary{op.rotary_interleaved},
                  {part, angles_at(node.input(Gqa::cosines), positions),
                   angles_at(node.input(Gqa::sines), positions)});
    }
  }
  Terms presents = parts;
  for (std::size_t part = 1; part < 3 && node.input(Gqa::past_key); ++part) {
    const Term past = node.input(Gqa::past_key + part - 1);
    const auto dropped = [&](Term count) {
      return dropped_after(count, past.length(2), op.local_window_size);
    };
    const Term missing = emit(ops::Max{}, {total - past.length(2), total.number(0)});
    const Term room = op.sliding_window_cache
                          ? shifted(past, -dropped(starts), total)
                          : emit(ops::Pad{}, {past, past.list({0, 0, 0, 0, 0, 0, missing, 0})});
    parts[part] = emit(ops::TensorScatter{2}, {room, parts[part].as(past.dtype()), starts});
    presents[part] = op.sliding_window_cache
                         ? shifted(parts[part], dropped(lengths), past.length(2))
                         : parts[part];
  }
  const Term bias = node.input(Gqa::bias);
  const Term y =
      emit(op.attention(),
           {parts[0], parts[1].sliced(2, 0, total), parts[2].sliced(2, 0, total),
            bias ? bias.sliced(3, 0, total) : bias, starts, lengths, node.input(Gqa::sinks)});
  return {from_heads(y), presents[1], presents[2]};
}

DType cache_dtype(const Inference& node) {
  const auto& op = node.op<Gqa>();
  constexpr std::int64_t most_heads = 1 << 20;
  require(op.kv_num_heads > 0 && op.num_heads > 0 && op.num_heads <= most_heads &&
              op.num_heads % op.kv_num_heads == 0,
          "num_heads is {}, which is no positive multiple of kv_num_heads", op.num_heads);
  require(node.has(Gqa::key) == node.has(Gqa::value), "key and value must be given together");
  require(node.has(Gqa::past_key) == node.has(Gqa::past_value),
          "past_key and past_value must be given together");
  require(!op.do_rotary || (node.has(Gqa::cosines) && node.has(Gqa::sines)),
          "do_rotary needs cos_cache and sin_cache");
  require(!op.sliding_window_cache ||
              (node.has(Gqa::past_key) && op.local_window_size > 0 && op.causal),
          "sliding_window_cache needs past_key and a causal window");
  return node.dtype(node.has(Gqa::past_key) ? Gqa::past_key : Gqa::query);
}

/// `Input` numbers the inputs.
template <class Input>
void grouped_attention_shapes(Inference& node, const Gqa& op) {
  const auto require_shape = [&](std::size_t input, std::string_view name, const Shape& wanted) {
    require(!node.has(input) || can_agree(node.shape(input), wanted), "{} is {}, but must be {}",
            name, node.has(input) ? node.shape(input) : Shape(), wanted);
  };
  node.require_rank(Input::query, 3, 3);
  const Shape& query = node.shape(Input::query);
  const std::int64_t depth =
      divide_dim(query[2], op.num_heads + (node.has(Input::key) ? 0 : 2 * op.kv_num_heads),
                 "the query's width");
  const Shape fresh{query[0], query[1], multiply_dims(depth, op.kv_num_heads)};
  const Shape cache{query[0], op.kv_num_heads, dynamic, depth};
  require_shape(Input::key, "key", fresh);
  require_shape(Input::value, "value", fresh);
  require_shape(Input::past_key, "past_key", cache);
  if (node.has(Input::past_key))
    require_shape(Input::past_value, "past_value", node.shape(Input::past_key));
  unify(node.shape(Input::last_positions).element_count(), query[0], "seqlens_k and the batch");
  node.require_scalar(Input::total_length);
  if (op.sliding_window_cache) {
    const std::int64_t capacity = node.shape(Input::past_key)[2];
    require(
        capacity == dynamic || capacity >= op.local_window_size,
        "a sliding cache must have room for its window of {} positions from the start, but has {}",
        op.local_window_size, capacity);
  }
  if (op.do_rotary) {
    node.require_rank(Input::cosines, 2, 2);
    require_shape(Input::sines, "sin_cache", node.shape(Input::cosines));
    require(depth == dynamic || node.shape(Input::cosines)[1] <= depth / 2,
            "cos_cache has {} columns, but a head has {} features", node.shape(Input::cosines)[1],
            depth);
    if (node.has(Input::positions))
      require_broadcasts_to(node.shape(Input::positions), query.slice(0, 2));
  }
  if (node.has(Input::bias)) {
    node.require_rank(Input::bias, 4, 4);
    require_broadcasts_to(node.shape(Input::bias).slice(0, 3), {query[0], op.num_heads, query[1]});
  }
  require_shape(Input::sinks, "head_sink", {op.num_heads});
  node.set_shape(0, {query[0], query[1], multiply_dims(depth, op.num_heads)});
  node.set_shape(1, cache);
  node.set_shape(2, cache);
}

Terms rotate(const Expansion& node) {
  const auto [interleaved, split] = node.op<ops::Rotary>();
  const Term x = node.input(0);
  const Term cosine = node.input(1);
  const Term sine = node.input(2);
  if (split > 0) {
    return {x * cosine +
            concat(-1, {-x.sliced(-1, split, to_the_end), x.sliced(-1, 0, split)}) * sine};
  }
  const Term half = cosine.length(-1);
  const Term a = interleaved ? x.sliced(-1, 0, half * 2, 2) : x.sliced(-1, 0, half);
  const Term b = interleaved ? x.sliced(-1, 1, half * 2, 2) : x.sliced(-1, half, half * 2);
  const Term first = a * cosine - b * sine;
  const Term second = a * sine + b * cosine;
  const Term turned = interleaved ? concat(-1, {first.unsqueezed({-1}), second.unsqueezed({-1})})
                                        .reshaped_like(x.sliced(-1, 0, half * 2))
                                  : concat(-1, {first, second});
  return {concat(-1, {turned, x.sliced(-1, half * 2, to_the_end)})};
}

void rotary_shape(Inference& node) {
  for (std::size_t input = 0; input < 3; ++input) node.require_rank(input, 1, Shape::max_rank);
  const Shape& x = node.shape(0);
  if (node.op<ops::Rotary>().split > 0) {
    const Shape shape = broadcast(x, broadcast(node.shape(1), node.shape(2)));
    unify(shape.back(), x.back(), "the features and the angles");
    return node.set_shape(0, shape);
  }
  const Shape& angles = node.shape(1);
  require(can_agree(angles, node.shape(2)), "the cosines and the sines differ in shape");
  require(x.back() == dynamic || angles.back() <= x.back() / 2,
          "there are {} angles for {} features", angles.back(), x.back());
  require_broadcasts_to(angles.slice(0, angles.rank() - 1), x.slice(0, x.rank() - 1));
  same_shape(node);
}

}  // namespace

void define_attention(OpRegistry& registry) {
  registry.define<Attention>("Attention", "Attention over the keys that each query may see.")
      .input("query", dtypes::floats)
      .input("key", dtypes::floats)
      .input("value", dtypes::floats)
      .optional_input("mask", like(0))
      .optional_input("start", dtypes::int64)
      .optional_input("lengths", dtypes::int64)
      .optional_input("sinks", like(0))
      .attribute("scale", &Attention::scale, "The factor of the scores.")
      .attribute("scales_by_depth", &Attention::scales_by_depth,
                 "Whether it divides by sqrt(depth).")
      .attribute("softcap", &Attention::softcap, "The bound of the scores, unless it is 0.")
      .attribute("left", &Attention::left, "How far back a query may look.")
      .attribute("right", &Attention::right, "How far ahead a query may look.")
      .attribute("last_sees_all", &Attention::last_sees_all, "Whether the last has no limit ahead.")
      .attribute("pads_mask", &Attention::pads_mask, "Whether keys beyond the mask are hidden.")
      .attribute("blind_as_zero", &Attention::blind_as_zero, "Whether seeing no key gives zeros.")
      .attribute("nan_as_zero", &Attention::nan_as_zero, "Whether NaN weights count as zeros.")
      .attribute("mask_fills", &Attention::mask_fills, "Whether the mask replaces scores.")
      .attribute("softmax_dtype", &Attention::softmax_dtype, "That of the softmax.")
      .attribute("stage", &Attention::stage, "Which scores the second output has.")
      .output("Y")
      .optional_output("scores", like(0))
      .shapes(attention_shapes)
      .gradient(gradient_of_definition)
      .traits({.strided = true, .reads_halves = true, .composite = true, .internal = true})
      .definition([](const Expansion& node) { return AttentionFormula(node).outputs(); });

  registry.define<Gqa>("GroupQueryAttention", "Attention that adds to a cache of keys and values.")
      .input("query", dtypes::floats)
      .optional_input("key", like(0))
      .optional_input("value", like(0))
      .optional_input("past_key", dtypes::floats)
      .optional_input("past_value", like(Gqa::past_key))
      .input("seqlens_k", dtypes::indices)
      .input("total_sequence_length", dtypes::indices)
      .optional_input("cos_cache", like(0))
      .optional_input("sin_cache", like(0))
      .optional_input("position_ids", dtypes::indices)
      .optional_input("attention_bias", like(0))
      .optional_input("head_sink", like(0))
      .attribute("num_heads", &Gqa::num_heads, "Of the query.")
      .required()
      .attribute("kv_num_heads", &Gqa::kv_num_heads, "Of the keys and the values.")
      .required()
      .attribute("scale", &Gqa::scale, "The factor of the scores; with 0, 1 / sqrt(depth).")
      .attribute("softcap", &Gqa::softcap, "The bound of the scores, unless it is 0.")
      .attribute("local_window_size", &Gqa::local_window_size, "How many keys a query sees.")
      .attribute("causal", &Gqa::causal, "Whether later keys are hidden.")
      .attribute("do_rotary", &Gqa::do_rotary, "Whether queries and keys are rotated.")
      .attribute("rotary_interleaved", &Gqa::rotary_interleaved, "Whether neighbours are pairs.")
      .attribute("sliding_window_cache", &Gqa::sliding_window_cache,
                 "Whether old keys are dropped.")
      .output("output")
      .output("present_key", DTypeRule(cache_dtype))
      .output("present_value", DTypeRule(cache_dtype))
      .shapes([](Inference& node) { grouped_attention_shapes<Gqa::Input>(node, node.op<Gqa>()); })
      .gradient(gradient_of_definition)
      .traits({.strided = true,
               .sized_by_data = true,
               .reads_halves = true,
               .composite = true,
               .internal = true})
      .definition(attend_in_groups);

  using Cached = ops::CachedAttention;
  registry.define<Cached>("CachedAttention", "GroupQueryAttention on an accelerator.")
      .input("query", dtypes::floats)
      .optional_input("key", like(0))
      .optional_input("value", like(0))
      .optional_input("cos_cache", like(0))
      .optional_input("sin_cache", like(0))
      .optional_input("position_ids", dtypes::indices)
      .optional_input("attention_bias", like(0))
      .optional_input("head_sink", like(0))
      .optional_input("layout", dtypes::int64)
      .input("past_key", dtypes::floats)
      .input("past_value", like(Cached::past_key))
      .settings()
      .input("seqlens_k", dtypes::indices)
      .input("total_sequence_length", dtypes::indices)
      .output("output")
      .output("present_key", like(Cached::past_key))
      .output("present_value", like(Cached::past_key))
      .shapes([](Inference& node) {
        grouped_attention_shapes<Cached::Input>(node, node.op<Cached>().of);
      })
      .traits({.strided = true, .sized_by_data = true, .internal = true, .is_local = true});

  registry.define<ops::Rotary>("Rotary", "Rotary position embedding.")
      .input("X", dtypes::floats)
      .input("cosines", like(0))
      .input("sines", like(0))
      .attribute("interleaved", &ops::Rotary::interleaved, "Whether neighbours are pairs.")
      .attribute("split", &ops::Rotary::split, "Where the second half starts, for whole tables.")
      .output("Y")
      .shapes(rotary_shape)
      .gradient(gradient_of_definition)
      .traits({.strided = true, .composite = true, .internal = true})
      .definition(rotate);
}

}  // namespace troupe::ir
