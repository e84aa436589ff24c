#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir/op_def.hpp"
#include "troupe/value.hpp"

namespace troupe::ir {

using Integers = std::vector<std::int64_t>;

/// What is known of one input.
struct Fact {
  /// Of kind `none` for an optional input that is left out.
  Type type{.kind = Value::Kind::none};
  /// Null if the elements are not known.
  Tensor value{};
};

/// Checks a node against its operator's declaration, and works out its output types. A shape rule
/// on tensors sees this object only when the rank of every input is known; dimensions may still be
/// `dynamic`.
class Inference {
 public:
  /// Throws if the inputs do not fit. If `lenient`, shapes that do not fit only leave the output
  /// shapes open.
  Inference(const Op& op, std::vector<Fact> inputs, std::size_t output_count, bool lenient = false);

  /// False if leniency has hidden an error.
  bool fits() const { return fits_; }
  /// Whether it has sparse inputs that must be made dense for it.
  bool needs_dense_inputs() const { return needs_dense_inputs_; }

  template <class T>
  const T& op() const {
    return op_->as<T>();
  }

  const Graph& body(std::size_t index) const { return *op_->bodies()[index]; }

  std::size_t input_count() const { return inputs_.size(); }
  std::span<const Fact> inputs() const { return inputs_; }
  bool has(std::size_t input) const;
  const Type& type(std::size_t input) const { return inputs_[input].type; }
  DType dtype(std::size_t input) const { return inputs_[input].type.dtype; }
  /// `dense` for one that is left out.
  Storage storage(std::size_t input) const;
  bool has_sparse_input() const;
  const Shape& shape(std::size_t input) const;
  std::size_t rank(std::size_t input) const { return shape(input).rank(); }

  /// An input's elements, if they are known. Asking makes the output shapes depend on them.
  const Tensor& value(std::size_t input) const;
  /// The same for a list of integers. One that is left out is empty.
  std::optional<Integers> integers(std::size_t input) const;
  /// The same for a single integer.
  std::optional<std::int64_t> integer(std::size_t input) const;
  bool depends_on_value(std::size_t input) const { return values_read_[input]; }
  /// Copies the values that were asked for and forgets the rest, so that no input is kept alive.
  void detach_values();

  /// Throws unless an input has this rank, or has one element.
  void require_rank(std::size_t input, std::size_t least, std::size_t most) const;
  void require_scalar(std::size_t input) const;
  /// For a rule of types: throws unless an input that is given is a tensor of a dtype that its
  /// declaration accepts, or is a sequence.
  void require_tensor(std::size_t input) const;
  void require_sequence(std::size_t input) const;

  std::size_t output_count() const { return outputs_.size(); }
  /// Does nothing for an optional output that the node lacks.
  void set_shape(std::size_t output, const Shape& shape);
  void set_storage(std::size_t output, Storage storage);
  void set_type(std::size_t output, const Type& type) { outputs_[output] = type; }
  const std::vector<Type>& outputs() const { return outputs_; }

 private:
  /// Returns whether every rank is known.
  bool apply_dtype_rules();
  void apply_storage_rule();
  void apply_shape_rule(bool lenient);
  DType output_dtype(std::size_t output) const;

  const Op* op_;
  std::vector<Fact> inputs_;
  std::vector<Type> outputs_;
  mutable std::vector<bool> values_read_;
  bool fits_ = true;
  bool needs_dense_inputs_ = false;
};

/// Whether nothing is known of a value, as of those downstream of an operator that Troupe lacks.
inline bool is_unknown(const Type& type) {
  return type.kind == Value::Kind::tensor && type.dtype == DType::undefined;
}

/// The commonest shape rule: the first output is shaped like the first input.
void same_shape(Inference& node);
/// The first output has the shape that all the inputs broadcast to.
void broadcast_shape(Inference& node);
/// The first output has the shape that the last input lists.
void given_shape(Inference& node);

}  // namespace troupe::ir
