#include "graph/ir/inference.hpp"

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

void check_count(std::string_view side, const std::vector<Operand>& operands, std::size_t count) {
  using enum Operand::Arity;
  const std::size_t least = std::ranges::count_if(operands, [](const Operand& operand) {
    return operand.arity == required || operand.arity == variadic;
  });
  if (!operands.empty() && (operands.back().arity == variadic || operands.back().arity == rest)) {
    require(count >= least, "it has {} {}, but needs at least {}", count, side, least);
  } else if (least == operands.size()) {
    require(count == least, "it has {} {}, but needs {}", count, side, least);
  } else {
    require(count >= least && count <= operands.size(), "it has {} {}, but needs {} to {}", count,
            side, least, operands.size());
  }
}

}  // namespace

Inference::Inference(const Op& op, std::vector<Fact> inputs, std::size_t output_count, bool lenient)
    : op_(&op), inputs_(std::move(inputs)), values_read_(inputs_.size()) {
  const OpDef& def = op.def();
  // Too few inputs are better reported by name.
  if (inputs_.size() >= def.inputs.size()) check_count("inputs", def.inputs, inputs_.size());
  for (std::size_t input = 0; input < std::max(inputs_.size(), def.inputs.size()); ++input) {
    const Operand& operand = def.input(input);
    require(has(input) || operand.arity == Operand::Arity::optional ||
                operand.arity == Operand::Arity::rest,
            "input {} is missing", operand.name);
  }
  check_count("outputs", def.outputs, output_count);
  outputs_.resize(output_count);
  if (def.types != nullptr) {
    def.types(*this);
    if (def.shapes != nullptr) apply_shape_rule(lenient);
    return;
  }
  const bool knows_ranks = apply_dtype_rules();
  apply_storage_rule();
  if (def.expands_at_once()) return;
  if (knows_ranks) {
    apply_shape_rule(lenient);
  } else if (def.ranks != nullptr) {
    def.ranks(*this);
  }
}

void Inference::apply_storage_rule() {
  const StorageRule rule = op_->def().storage;
  if (rule != nullptr && rule(*this)) return;
  needs_dense_inputs_ = has_sparse_input();
  if (!needs_dense_inputs_) return;
  // The outputs are what they will be once the inputs have been made dense.
  for (Fact& input : inputs_) {
    if (is_sparse(input.type.kind)) input.type.kind = Value::Kind::tensor;
  }
  for (Type& output : outputs_) output.kind = Value::Kind::tensor;
  if (rule != nullptr) rule(*this);
}

Storage Inference::storage(std::size_t input) const {
  return has(input) ? storage_of(type(input).kind) : Storage::dense;
}

bool Inference::has_sparse_input() const {
  return std::ranges::any_of(inputs_, [](const Fact& input) { return is_sparse(input.type.kind); });
}

void Inference::set_storage(std::size_t output, Storage storage) {
  outputs_[output].kind = kind_of(storage);
}

bool Inference::apply_dtype_rules() {
  bool ranks_known = true;
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    require_tensor(input);
    ranks_known &= !has(input) || inputs_[input].type.shape.has_value();
  }
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    outputs_[output].dtype = output_dtype(output);
  }
  return ranks_known;
}

void Inference::apply_shape_rule(bool lenient) {
  try {
    op_->def().shapes(*this);
  } catch (const Error&) {
    if (!lenient) throw;
    fits_ = false;
    for (Type& output : outputs_) output.shape.reset();
  }
}

void Inference::require_sequence(std::size_t input) const {
  require(type(input).kind == Value::Kind::sequence || is_unknown(type(input)),
          "input {} is {}, but must be a sequence", op_->def().input(input).name, type(input));
}

void Inference::require_tensor(std::size_t input) const {
  if (!has(input)) return;
  const OpDef& def = op_->def();
  const Operand& operand = def.input(input);
  const Type& type = inputs_[input].type;
  require(type.kind == Value::Kind::tensor || (is_sparse(type.kind) && def.types == nullptr),
          "input {} is {}, but must be a {}tensor", operand.name, type,
          is_sparse(type.kind) ? "dense " : "");
  if (type.dtype == DType::undefined || operand.arity == Operand::Arity::rest) return;

  const std::optional<std::size_t> peer =
      input >= def.inputs.size() ? def.inputs.size() - 1 : operand.dtype.like_input;
  if (peer && dtype(*peer) != DType::undefined) {
    require(type.dtype == dtype(*peer), "input {} is {}, but must be {} like {}", operand.name,
            type.dtype, dtype(*peer), def.input(*peer).name);
  } else if (!operand.dtype.accepted.contains(type.dtype)) {
    fail(ErrorCode::invalid_argument, "input {} is {}, but must be one of {}", operand.name,
         type.dtype, to_string(operand.dtype.accepted));
  }
}

DType Inference::output_dtype(std::size_t output) const {
  const DTypeRule& rule = op_->def().output(output).dtype;
  if (rule.like_input) return dtype(*rule.like_input);
  return rule.computed != nullptr ? rule.computed(*this) : rule.fixed;
}

bool Inference::has(std::size_t input) const {
  return input < inputs_.size() && inputs_[input].type.kind != Value::Kind::none;
}

const Shape& Inference::shape(std::size_t input) const {
  const std::optional<Shape>& known = inputs_[input].type.shape;
  if (!known) fail(ErrorCode::internal, "a shape rule read input {}, which is left out", input);
  return *known;
}

const Tensor& Inference::value(std::size_t input) const {
  values_read_[input] = true;
  return inputs_[input].value;
}

std::optional<Integers> Inference::integers(std::size_t input) const {
  if (!has(input)) return Integers{};
  require_rank(input, 0, 1);
  if (const Tensor& known = value(input)) return to_integers(known);
  return std::nullopt;
}

std::optional<std::int64_t> Inference::integer(std::size_t input) const {
  require_scalar(input);
  if (const Tensor& known = value(input)) return to_integers(known).front();
  return std::nullopt;
}

void Inference::detach_values() {
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    Tensor& known = inputs_[input].value;
    known = known && values_read_[input] ? clone(known) : Tensor();
  }
}

void Inference::require_rank(std::size_t input, std::size_t least, std::size_t most) const {
  if (rank(input) >= least && rank(input) <= most) return;
  const std::string wanted = least == most             ? std::to_string(least)
                             : most == Shape::max_rank ? fmt::format("at least {}", least)
                                                       : fmt::format("{} to {}", least, most);
  fail(ErrorCode::invalid_argument, "input {} has {} dimensions, but needs {}",
       op_->def().input(input).name, rank(input), wanted);
}

void Inference::require_scalar(std::size_t input) const {
  if (!has(input) || !type(input).shape) return;
  const std::int64_t count = shape(input).element_count();
  require(count == 1 || count == dynamic, "input {} has {} elements, but needs one",
          op_->def().input(input).name, count);
}

void Inference::set_shape(std::size_t output, const Shape& shape) {
  if (output < outputs_.size()) outputs_[output].shape = shape;
}

void same_shape(Inference& node) { node.set_shape(0, node.shape(0)); }

void broadcast_shape(Inference& node) {
  Shape shape = node.shape(0);
  for (std::size_t input = 1; input < node.input_count(); ++input) {
    shape = broadcast(shape, node.shape(input));
  }
  node.set_shape(0, shape);
}

void given_shape(Inference& node) {
  const std::size_t last = node.input_count() - 1;
  if (const std::optional<Integers> dims = node.integers(last)) {
    node.set_shape(0, checked_shape(*dims));
  } else if (const std::int64_t length = node.shape(last).element_count(); length != dynamic) {
    node.set_shape(0, open_shape(length));
  }
}

}  // namespace troupe::ir
