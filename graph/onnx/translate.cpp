#include "graph/onnx/translate.hpp"

#include <algorithm>
#include <array>

#include "graph/dims.hpp"
#include "graph/onnx/control_flow.hpp"
#include "graph/onnx/values.hpp"
#include "messaging/convert.hpp"
#include "troupe/ops.hpp"

namespace troupe::onnx_import {
namespace {

using Integers = std::vector<std::int64_t>;
using Floats = std::vector<float>;

Tensor list_of(const Integers& values) {
  return Tensor::of<std::int64_t>({std::ssize(values)}, values);
}

void list_becomes_input(NodeDraft& node, std::string_view attribute, std::size_t index) {
  if (const auto values = node.take<Integers>(attribute)) node.set_input(index, list_of(*values));
}

/// The new input has the dtype of the first.
void float_becomes_input(NodeDraft& node, std::string_view attribute, std::size_t index) {
  const auto value = node.take<float>(attribute);
  if (!value) return;
  const DType dtype = node.input(0)->type.dtype;
  node.set_input(index,
                 Tensor::scalar(*value).cast(dtype == DType::undefined ? DType::float32 : dtype));
}

ir::Edges axes_were_attribute(NodeDraft& node) {
  list_becomes_input(node, "axes", 1);
  return node.finish();
}

ir::Edges old_split(NodeDraft& node) {
  list_becomes_input(node, "split", 1);
  return node.finish();
}

ir::Edges old_slice(NodeDraft& node) {
  list_becomes_input(node, "starts", 1);
  list_becomes_input(node, "ends", 2);
  list_becomes_input(node, "axes", 3);
  return node.finish();
}

ir::Edges old_top_k(NodeDraft& node) {
  if (const auto k = node.take<std::int64_t>("k")) node.set_input(1, list_of({*k}));
  return node.finish();
}

ir::Edges old_clip(NodeDraft& node) {
  float_becomes_input(node, "min", 1);
  float_becomes_input(node, "max", 2);
  return node.finish();
}

ir::Edges old_pad(NodeDraft& node) {
  list_becomes_input(node, "pads", 1);
  float_becomes_input(node, "value", 2);
  return node.finish();
}

/// It treated its input as a matrix, whose rows start at `axis`.
ir::Edges old_softmax(NodeDraft& node) {
  const std::int64_t axis = node.take<std::int64_t>("axis").value_or(1);
  ir::Edge* const x = node.input(0);
  if (axis == -1 || (x->type.shape && std::cmp_equal(axis, x->type.shape->rank() - 1))) {
    return node.finish();
  }
  node.inputs[0] = node.add(ops::Flatten{axis}, {x});
  ir::Edge* const rows = node.finish().front();
  return {node.add(ops::Reshape{.allowzero = true}, {rows, node.add(ops::Shape{}, {x})})};
}

/// Upsample, and Resize before it had a choice of coordinates.
ir::Edges old_resize(NodeDraft& node) {
  if (const auto scales = node.take<Floats>("scales")) {
    node.set_input(1, Tensor::of<float>({std::ssize(*scales)}, *scales));
  }
  node.op = "Resize";
  node.inputs = {node.input(0), nullptr, node.input(1)};
  node.set("coordinate_transformation_mode", "asymmetric");
  node.set("nearest_mode", "floor");
  if (const auto mode = node.take<std::string>("mode")) {
    node.set("mode", *mode == "bilinear" ? "linear" : *mode);
  }
  return node.finish();
}

ir::Edges old_batch_norm(NodeDraft& node) {
  if (node.take<std::int64_t>("spatial").value_or(1) == 0) {
    fail(ErrorCode::unsupported, "spatial=0 is not supported");
  }
  if (node.output_count > 1) fail(ErrorCode::unsupported, "its training outputs need opset 14");
  return node.finish();
}

/// Its scale and bias had one element per group, rather than per channel.
ir::Edges old_group_norm(NodeDraft& node) {
  const auto groups = node.take<std::int64_t>("num_groups");
  require(groups.has_value(), "attribute num_groups is missing");
  node.set("num_groups", groups.value_or(0));
  ir::Edge* const channels = node.add(ops::Shape{.start = 1, .end = 2}, {node.input(0)});
  ir::Edge* const group_size =
      node.add(ops::Div{}, {channels, node.constant(list_of({groups.value_or(0)}))});
  for (const std::size_t index : {1, 2}) {
    ir::Edge* const column =
        node.add(ops::Unsqueeze{}, {node.input(index), node.constant(list_of({1}))});
    node.inputs[index] =
        node.add(ops::Reshape{}, {node.add(ops::Expand{}, {column, group_size}), channels});
  }
  return node.finish();
}

/// Outside training it passes its input on, with a mask that keeps everything. The node stays if a
/// trainer could make use of it.
ir::Edges dropout(NodeDraft& node) {
  if (node.opset >= 7 && node.output_count == 1 &&
      dtypes::floats.contains(node.input(0)->type.dtype)) {
    float_becomes_input(node, "ratio", 1);
    return node.finish();
  }
  const ir::Edge* const training = node.inputs.size() > 2 ? node.inputs[2] : nullptr;
  if (training != nullptr &&
      (!training->constant || to_doubles(training->constant->load()) != std::vector{0.0})) {
    return node.finish();
  }
  ir::Edges outputs{node.add(ops::Identity{}, {node.input(0)})};
  if (node.output_count > 1) {
    const DType dtype = node.opset < 10 ? node.input(0)->type.dtype : DType::boolean;
    const Tensor keep =
        Tensor::scalar(true).cast(dtype == DType::undefined ? DType::float32 : dtype);
    outputs.push_back(
        node.add(ops::ConstantOfShape{keep}, {node.add(ops::Shape{}, {node.input(0)})}));
  }
  return outputs;
}

Tensor constant_value(NodeDraft& node) {
  if (auto tensor = node.take<Tensor>("value")) return std::move(*tensor);
  if (const auto number = node.take<float>("value_float")) return Tensor::scalar(*number);
  if (const auto number = node.take<std::int64_t>("value_int")) return Tensor::scalar(*number);
  if (const auto text = node.take<std::string>("value_string")) return Tensor::scalar(*text);
  if (const auto list = node.take<Integers>("value_ints")) return list_of(*list);
  if (const auto list = node.take<Floats>("value_floats")) {
    return Tensor::of<float>({std::ssize(*list)}, *list);
  }
  if (auto texts = node.take<Tensor>("value_strings")) return std::move(*texts);
  fail(ErrorCode::unsupported, "it has no dense value");
}

ir::Edges constant(NodeDraft& node) { return {node.constant(constant_value(node))}; }

ir::Edges optional(NodeDraft& node) {
  if (node.attributes.contains("type")) {
    const Type held = type_from(node.take_message("type", onnx::AttributeProto::TYPE_PROTO).tp());
    if (held.dtype == DType::undefined) fail(ErrorCode::unsupported, "it holds no tensors");
    node.set("dtype", static_cast<std::int64_t>(held.dtype));
    node.set("sequence", std::int64_t{held.kind == Value::Kind::sequence});
  }
  return node.finish();
}

/// `output_sequence` said whether Y was wanted, which the list of outputs says too.
ir::Edges old_recurrent(NodeDraft& node) {
  node.take<std::int64_t>("output_sequence");
  return node.finish();
}

/// Other operators from before opset 7 either mean what they do now, or have attributes that are
/// refused by name.
ir::Edges too_old(NodeDraft& /*node*/) {
  fail(ErrorCode::unsupported, "it needs opset 7 or later");
}

struct Translation {
  /// A name, or the start of several if it ends in '*'.
  std::string_view op;
  /// The first opset that needs no translation.
  std::int64_t until;
  ir::Edges (*translate)(NodeDraft&);

  bool covers(std::string_view name) const {
    return op.ends_with('*') ? name.starts_with(op.substr(0, op.size() - 1)) : name == op;
  }
};

constexpr std::int64_t always = newest_opset + 1;

/// The first entry that covers an operator decides.
constexpr auto translations = std::to_array<Translation>({
    {"BatchNormalization", 14, old_batch_norm},
    {"Clip", 11, old_clip},
    {"Constant", always, constant},
    {"Dropout", always, dropout},
    {"GroupNormalization", 21, old_group_norm},
    {"GRU", 7, old_recurrent},
    {"If", always, translate_if},
    {"LogSoftmax", 13, old_softmax},
    {"Loop", always, translate_loop},
    {"LSTM", 7, old_recurrent},
    {"Optional", always, optional},
    {"Pad", 11, old_pad},
    {"PRelu", 7, too_old},
    {"ReduceSum", 13, axes_were_attribute},
    {"Reduce*", 18, axes_were_attribute},
    {"Resize", 11, old_resize},
    {"RNN", 7, old_recurrent},
    {"Scan", always, translate_scan},
    {"SequenceMap", always, translate_sequence_map},
    {"Slice", 10, old_slice},
    {"Softmax", 13, old_softmax},
    {"Split", 13, old_split},
    {"Squeeze", 13, axes_were_attribute},
    {"TopK", 10, old_top_k},
    {"Unsqueeze", 13, axes_were_attribute},
    {"Upsample", always, old_resize},
});

}  // namespace

ir::Edges translate(NodeDraft& node) {
  const auto* const entry = std::ranges::find_if(
      translations, [&](const Translation& each) { return each.covers(node.op); });
  const bool translated = entry != translations.end() && node.opset < entry->until;
  return translated ? entry->translate(node) : node.finish();
}

}  // namespace troupe::onnx_import
