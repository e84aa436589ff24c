// The operators of ai.onnx.ml that prepare features.

#include "graph/onnx/formulas.hpp"

namespace troupe::onnx_import {
namespace {

/// From whichever of the attributes that start with `prefix` is there.
Tensor take_labels(NodeDraft& node, const std::string& prefix) {
  if (const auto list = node.take<ir::Integers>(prefix + "_int64s")) return ir::list_of(*list);
  if (const auto list = node.take<std::vector<float>>(prefix + "_floats"))
    return ir::list_of(*list);
  for (const char* const suffix : {"_strings", "_tensor"}) {
    if (const auto list = node.take<Tensor>(prefix + suffix)) return *list;
  }
  fail(ErrorCode::unsupported, "it has no {}", prefix);
}

Terms encode_labels(NodeDraft& node) {
  const Term keys = node.pen.constant(take_labels(node, "keys"));
  const Term values = node.pen.constant(take_labels(node, "values"));
  require(keys.rank() == 1 && keys.dims() == values.dims(),
          "its keys and its values must be equally long lists");
  const Tensor text = Tensor::scalar(node.take<std::string>("default_string").value_or("_Unused"));
  const Tensor real = Tensor::scalar(node.take<float>("default_float").value_or(-0.0F));
  const Tensor integer = Tensor::scalar(node.take<std::int64_t>("default_int64").value_or(-1));
  const DType dtype = values.dtype();
  const Tensor usual = node.take<Tensor>("default_tensor")
                           .value_or(dtype == DType::string ? text
                                     : is_floating(dtype)   ? real
                                                            : integer);
  // Each distinct value is numbered, and the keys say what each number becomes.
  const Term x = node.term(0);
  const Terms distinct = emit(ops::Unique{}, {ir::concat(0, {keys, x.reshaped({-1})})}, 3);
  const Term count = keys.length(0);
  const Term table =
      emit(ops::ScatterElements{},
           {count.expanded(distinct[0].shape()), distinct[2].sliced(0, 0, count), count.counted()});
  const Term choices = ir::concat(0, {values, node.pen.constant(usual.cast(dtype).reshape({1}))});
  return {choices.picked(0, table.picked(0, distinct[2].sliced(0, count, ir::to_the_end)))
              .reshaped_like(x)};
}

Terms extract_features(NodeDraft& node) {
  const Term x = node.term(0);
  const Term picked = x.picked(-1, node.term(1).reshaped({-1}));
  return {x.rank() == 1 ? picked.unsqueezed({0}) : picked};
}

Terms binarize(NodeDraft& node) {
  const Term x = node.term(0);
  return {(x.as(DType::float64) > node.take<float>("threshold").value_or(0)).as(x.dtype())};
}

}  // namespace

void add_ml_formulas(Formulas& formulas) {
  formulas.insert({{"ai.onnx.ml.ArrayFeatureExtractor", extract_features},
                   {"ai.onnx.ml.Binarizer", binarize},
                   {"ai.onnx.ml.LabelEncoder", encode_labels}});
}

}  // namespace troupe::onnx_import
