// Brings quantised models into one form.

#include "graph/passes/match.hpp"
#include "graph/passes/quantized.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// A value, its scale and its zero point, which may be null.
struct Scaled {
  Term bytes;
  Term scale;
  Term zero;

  bool is_whole() const { return is_single(scale.edge()) && (!zero || is_single(zero.edge())); }
  bool suits_dequantizing() const {
    const auto is_list = [](Term term) { return !term || (term.type().shape && term.rank() <= 1); };
    return !is_floating(bytes.dtype()) && scale.dtype() == DType::float32 && is_list(scale) &&
           is_list(zero);
  }
  Term reals(std::int64_t axis = 0) const {
    return emit(ops::DequantizeLinear{axis}, {bytes, scale, zero});
  }
};

/// Null if the scales lie in a way that DequantizeLinear cannot say.
Term product_of_reals(const Op& op, const Scaled& x, const Scaled& w, Term bias = {}) {
  if (!x.suits_dequantizing() || !x.is_whole() || !w.suits_dequantizing()) return {};
  if (op.is<ops::MatMulInteger, ops::QLinearMatMul>()) {
    return matmul(x.reals(), w.reals(-1));
  }
  return emit(
      op.is<ops::ConvInteger>() ? op.as<ops::ConvInteger>().conv : op.as<ops::QLinearConv>().conv,
      {x.reals(), w.reals(), bias ? bias.as(DType::float32) * (x.scale * w.scale) : bias});
}

Term spelled_quantized_product(const Node& node, Pen& pen) {
  const Terms in = pen(node.inputs);
  const Scaled y{pen(node.outputs[0]), in[6], in[7]};
  if (!y.suits_dequantizing() || !y.is_whole()) return {};
  const Term reals =
      product_of_reals(node.op, {in[0], in[1], in[2]}, {in[3], in[4], in[5]}, pen(node.input(8)));
  return reals ? emit(ops::QuantizeLinear{}, {reals, y.scale, y.zero}) : reals;
}

/// Sums that are cast to float32 at once need not be exact as integers.
Term spelled_integer_product(const Node& cast, Pen& pen) {
  const Node* const sums = absorbable<ops::MatMulInteger, ops::ConvInteger>(cast.inputs[0]);
  if (sums == nullptr || cast.outputs[0]->type.dtype != DType::float32) return {};
  const Term one = pen.constant(Tensor::scalar(1.0F));
  return product_of_reals(sums->op, {pen(sums->input(0)), one, pen(sums->input(2))},
                          {pen(sums->input(1)), one, pen(sums->input(3))});
}

/// Whether a QuantizeLinear or a DequantizeLinear has one float32 scale, and float32 reals.
bool has_one_scale(const Node& node) {
  const bool quantizes = node.op.is<ops::QuantizeLinear>();
  const bool is_usual = quantizes
                            ? node.op.as<ops::QuantizeLinear>().block_size == 0 &&
                                  node.op.as<ops::QuantizeLinear>().precision == DType::undefined
                            : node.op.as<ops::DequantizeLinear>().block_size == 0;
  return is_usual && (quantizes ? node.inputs : node.outputs)[0]->type.dtype == DType::float32 &&
         node.inputs[1]->type.dtype == DType::float32 && is_single(node.inputs[1]) &&
         (node.input(2) == nullptr || is_single(node.input(2)));
}

/// A null one counts as 0.
Term shifted_to_unsigned(Term bytes) {
  if (!bytes) return bytes.pen().constant(Tensor::scalar(std::uint8_t{128}));
  return (bytes.as(DType::int32) + 128).as(DType::uint8);
}

/// Whether `node` gives some of its first input's bytes, whichever number stands for zero.
bool only_picks_bytes(const Node& node) {
  return node.outputs.size() == 1 &&
         node.op.is<ops::MaxPool, ops::Flatten, ops::Reshape, ops::Transpose>();
}

/// The same as `shifted_to_unsigned`, but made so from the start if that is within `reach` nodes.
Term unsigned_twin(Term bytes, int reach = 4) {
  const Node* const source = bytes.edge()->open_producer();
  if (source == nullptr || reach == 0) return shifted_to_unsigned(bytes);
  Pen& pen = bytes.pen();
  Terms inputs = pen(source->inputs);
  if (source->op.is<ops::QuantizeLinear>() && has_one_scale(*source)) {
    return emit(ops::QuantizeLinear{},
                {inputs[0], inputs[1], shifted_to_unsigned(pen(source->input(2)))});
  }
  if (!only_picks_bytes(*source)) return shifted_to_unsigned(bytes);
  inputs[0] = unsigned_twin(inputs[0], reach - 1);
  return emit(source->op, inputs, 1)[0];
}

}  // namespace

bool is_plain_quantizer(const Node& node) {
  if (node.is_fixed()) return false;
  if (node.op.is<ops::QuantizeLinear>()) {
    return node.outputs[0]->type.dtype == DType::uint8 && has_one_scale(node);
  }
  if (node.op.is<ops::DequantizeLinear>()) {
    return node.inputs[0]->type.dtype == DType::uint8 && has_one_scale(node);
  }
  return node.op.is<ops::DynamicQuantizeLinear>();
}

const Node* plain_dequantizer(const Edge* edge) {
  const Node* const node = made_by<ops::DequantizeLinear>(edge);
  return node != nullptr && is_plain_quantizer(*node) ? node : nullptr;
}

void spell_as_quantizers(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    Pen pen = rewriter.pen();
    Term spelled;
    if (node.op.is<ops::QLinearConv, ops::QLinearMatMul>()) {
      spelled = spelled_quantized_product(node, pen);
    } else if (node.op.is<ops::Cast>()) {
      spelled = spelled_integer_product(node, pen);
    }
    if (spelled) rewriter.supersede({spelled.edge()});
  });
}

void make_activations_unsigned(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (!node.op.is<ops::DequantizeLinear>() || node.inputs[0]->type.dtype != DType::int8 ||
        node.inputs[0]->constant || !has_one_scale(node)) {
      return;
    }
    Pen pen = rewriter.pen();
    const Term bytes = unsigned_twin(pen(node.inputs[0]));
    rewriter.replace(ops::DequantizeLinear{}, {bytes.edge(), node.inputs[1],
                                               shifted_to_unsigned(pen(node.input(2))).edge()});
  });
}

}  // namespace troupe::ir
