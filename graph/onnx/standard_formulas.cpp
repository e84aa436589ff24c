// Operators of the default domain whose functions in ONNX's library give wrong results.

#include "graph/onnx/formulas.hpp"
#include "graph/onnx/heads.hpp"

namespace troupe::onnx_import {
namespace {

/// The function takes the square of the mean from the mean of the squares, and far from zero that
/// leaves only noise.
Terms mean_variance_norm(NodeDraft& node) {
  const Term given = node.term(0);
  const Term axes = given.integers(node.take<ir::Integers>("axes").value_or(ir::Integers{0, 2, 3}));
  const auto mean = [&](Term of) { return emit(ops::ReduceMean{}, {of, axes}); };
  const Term x = dtypes::halves.contains(given.dtype()) ? given.as(DType::float32) : given;
  // The second mean is what rounding took from the first.
  const Term near_zero = x - mean(x);
  const Term centred = near_zero - mean(near_zero);
  return {(centred / (square_root(mean(centred * centred)) + 1e-9)).as(given.dtype())};
}

/// ONNX's Attention, written so that the passes fuse it.
class Attention {
 public:
  explicit Attention(NodeDraft& node)
      : node_(node),
        is_flat_(node.term(0).type().shape ? node.term(0).rank() == 3
                                           : node.attributes.contains("q_num_heads")),
        past_(node.optional_term(4)),
        lengths_(node.optional_term(6)) {
    require(!past_ == !node.optional_term(5), "past_key and past_value must be given together");
    require(!past_ || !lengths_, "it cannot have both past_key and nonpad_kv_seqlen");
    const std::int64_t heads = take_heads("q_num_heads");
    const std::int64_t groups = take_heads("kv_num_heads");
    query_ = operand(0, heads);
    key_ = operand(1, groups);
    value_ = operand(2, groups);
    if (!past_) return;
    key_ = ir::concat(2, {past_, key_});
    value_ = ir::concat(2, {node.term(5), value_});
  }

  Terms outputs() {
    const auto scale = node_.take<float>("scale");
    const float cap = node_.take<float>("softcap").value_or(0);
    // Scaling comes before the product, which might overflow 16 bits otherwise.
    const Term product = matmul(query_ * (scale ? query_.number(*scale) : usual_scale(query_)),
                                for_each_head(key_, query_).transposed({0, 1, 3, 2}));
    const Term capped = cap > 0 ? cap * emit(ops::Tanh{}, {product / cap}) : product;
    const Term bias = take_bias();
    // A query that may see no key gives zeros. Its bias is dropped so that no NaN arises, even in
    // a gradient. Every query sees a key if there is only a causal mask.
    const Term is_blind =
        may_hide_all_ ? equals(emit(ops::ReduceMax{}, {bias, bias.integers({-1})}), hidden_score)
                      : Term();
    const auto unless_blind = [&](Term x) { return is_blind ? where(is_blind, 0, x) : x; };
    const Term weights = softmax(bias ? capped + unless_blind(bias) : capped);
    const Term y = unless_blind(matmul(weights, for_each_head(value_, query_).as(query_.dtype())));

    Terms outputs{is_flat_ ? from_heads(y) : y, key_, value_};
    const std::int64_t stage = node_.take<std::int64_t>("qk_matmul_output_mode").value_or(0);
    require(stage >= 0 && stage <= 3, "qk_matmul_output_mode is {}, but must be 0 to 3", stage);
    if (node_.wants_output(3)) {
      outputs.push_back(stage == 0           ? product
                        : stage == 3         ? unless_blind(weights)
                        : stage == 2 && bias ? capped + bias
                                             : capped);
    }
    return outputs;
  }

 private:
  /// Inputs with four axes show their heads, whatever the attribute says.
  std::int64_t take_heads(std::string_view key) {
    return is_flat_ ? node_.take_count(key) : node_.take<std::int64_t>(key).value_or(0);
  }

  Term operand(std::size_t index, std::int64_t heads) {
    const Term x = node_.term(index);
    const std::int64_t rank = is_flat_ ? 3 : 4;
    require(!x.type().shape || x.rank() == rank, "Q, K and V must all have 3 axes, or all have 4");
    if (is_flat_) return in_heads(x, heads);
    return x.type().shape ? x : x.reshaped({0, 0, 0, 0});
  }

  /// `attn_mask` as amounts to add. Since opset 24 the keys beyond its end are hidden.
  Term mask_as_bias(Term mask) const {
    const Term bias = mask.dtype() == DType::boolean ? where(mask, query_.number(0), hidden_score)
                                                     : mask.as(query_.dtype());
    const std::optional<Shape>& shape = mask.type().shape;
    if (shape && shape->rank() == 0) return bias.unsqueezed({0});
    const bool is_whole = shape && shape->back() != dynamic && shape->back() == key_.dims()[2];
    if (is_whole || node_.opset < 24) return bias;
    const Term keys = key_.length(2);
    const Term missing = emit(ops::Max{}, {keys - bias.length(-1), keys.number(0)});
    return emit(ops::Pad{},
                {bias, bias.list({0, missing}), bias.number(hidden_score), bias.integers({-1})});
  }

  /// How far a query may look to one side, if there is a limit.
  std::optional<std::int64_t> take_window(std::string_view key) {
    const std::int64_t size = node_.take<std::int64_t>(key).value_or(-1);
    require(size >= -1, "{} is {}, but must be -1 or more", key, size);
    return size >= 0 ? std::optional(size) : std::nullopt;
  }

  /// How far each key lies after each query, in a shape that broadcasts to that of the scores.
  Term distances() const {
    const Term count = query_.length(2);
    Term own = count.counted().unsqueezed({1});
    if (past_) own = own + past_.length(2);
    if (lengths_) own = own + (lengths_.reshaped({-1, 1, 1, 1}) - count);
    return key_.length(2).counted() - own;
  }

  /// All that is added to the scores, or null.
  Term take_bias() {
    const Term mask = node_.optional_term(3);
    const auto left = take_window("left_window_size");
    auto right = take_window("right_window_size");
    if (node_.take_flag("is_causal")) right = 0;
    may_hide_all_ = mask || lengths_ || left;

    Term visible;
    const auto allow_only = [&](Term allowed) {
      visible = visible ? emit(ops::And{}, {visible, allowed}) : allowed;
    };
    const Term distance = left || right ? distances() : Term();
    if (left) allow_only(distance + 1 > -*left);
    if (right) allow_only(distance - 1 < *right);
    if (lengths_) allow_only(key_.length(2).counted() < lengths_.reshaped({-1, 1, 1, 1}));
    if (!visible) return mask ? mask_as_bias(mask) : Term();
    return where(visible, mask ? mask_as_bias(mask) : query_.number(0), hidden_score);
  }

  Term softmax(Term scores) {
    const DType own = scores.dtype();
    const auto code = node_.take<std::int64_t>("softmax_precision");
    DType dtype = code ? static_cast<DType>(*code) : own;
    require(!code || (*code > 0 && *code < dtype_count && dtypes::floats.contains(dtype)),
            "softmax_precision is {}, which is no float type", code.value_or(0));
    // A Softmax of 16 bits works in float32 anyway.
    if (dtype == DType::float32 && dtypes::halves.contains(own)) dtype = own;
    return emit(ops::Softmax{}, {scores.as(dtype)}).as(own);
  }

  NodeDraft& node_;
  /// Whether the inputs and the result are [batch, position, hidden].
  bool is_flat_;
  Term past_;
  /// How many of the keys are real, for each item of the batch.
  Term lengths_;
  Term query_;
  Term key_;
  Term value_;
  bool may_hide_all_ = false;
};

}  // namespace

void add_standard_formulas(Formulas& formulas) {
  formulas.insert({{"Attention", [](NodeDraft& node) { return Attention(node).outputs(); }},
                   {"MeanVarianceNormalization", mean_variance_norm}});
}

}  // namespace troupe::onnx_import
