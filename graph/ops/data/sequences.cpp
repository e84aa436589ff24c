// A sequence's type has no shape, since its tensors may each have another.

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

Type sequence_of(DType dtype) { return {.dtype = dtype, .kind = Value::Kind::sequence}; }

/// Checks an operator that takes a sequence and then tensors, and gives the sequence's dtype.
DType checked_sequence(const Inference& node) {
  node.require_sequence(0);
  for (std::size_t input = 1; input < node.input_count(); ++input) node.require_tensor(input);
  return node.dtype(0);
}

/// For an operator that makes a sequence out of tensors.
void sequence_from_tensors(Inference& node) {
  for (std::size_t input = 0; input < node.input_count(); ++input) node.require_tensor(input);
  node.set_type(0, sequence_of(node.dtype(0)));
}

void insert_types(Inference& node) {
  const DType dtype = checked_sequence(node);
  node.set_type(0, sequence_of(dtype != DType::undefined ? dtype : node.dtype(1)));
}

void optional_types(Inference& node) {
  const auto& op = node.op<ops::Optional>();
  Type type = op.sequence ? sequence_of(op.dtype) : Type{op.dtype};
  if (node.has(0)) type = node.type(0);
  type.optional = true;
  node.set_type(0, type);
}

void element_types(Inference& node) {
  Type type = node.type(0);
  type.optional = false;
  node.set_type(0, type);
}

void define_optionals(OpRegistry& registry) {
  using dtypes::all;

  registry.define<ops::Optional>("Optional", "An optional that holds `input`, or nothing.")
      .optional_input("input", all, "A tensor or a sequence.")
      .attribute("dtype", &ops::Optional::dtype, "With no input, the dtype that it would hold.")
      .attribute("sequence", &ops::Optional::sequence, "With no input, whether as a sequence.")
      .output("output")
      .types(optional_types)
      .traits({.strided = true});

  registry.define<ops::OptionalGetElement>("OptionalGetElement", "What an optional holds.")
      .input("input", all, "An optional.")
      .output("output")
      .types(element_types)
      .traits({.strided = true});

  registry.define<ops::OptionalHasElement>("OptionalHasElement", "Whether it holds anything.")
      .optional_input("input", all, "An optional.")
      .output("output", DType::boolean)
      .types([](Inference& node) { node.set_type(0, {DType::boolean, Shape()}); })
      .traits({.strided = true});
}

}  // namespace

void define_sequences(OpRegistry& registry) {
  using dtypes::addressable;
  using dtypes::all;
  using dtypes::indices;
  constexpr Traits strided{.strided = true};

  registry.define<ops::SequenceEmpty>("SequenceEmpty", "A sequence of no tensors.")
      .attribute("dtype", &ops::SequenceEmpty::dtype, "The dtype that its tensors will have.")
      .output("output")
      .types([](Inference& node) {
        node.set_type(0, sequence_of(node.op<ops::SequenceEmpty>().dtype));
      });

  registry.define<ops::SequenceConstruct>("SequenceConstruct", "A sequence of its inputs.")
      .variadic_input("inputs", all, "Tensors of one dtype.")
      .output("output_sequence")
      .types(sequence_from_tensors)
      .traits(strided);

  registry
      .define<ops::SequenceInsert>("SequenceInsert", "Adds a tensor at `position`, or at the end.")
      .input("input_sequence", all, "A sequence.")
      .input("tensor", like(0), "The tensor to add.")
      .optional_input("position", indices, "A scalar; a negative one counts from the end.")
      .output("output_sequence")
      .types(insert_types)
      .traits(strided);

  registry
      .define<ops::SequenceErase>("SequenceErase", "Drops the tensor at `position`, or the last.")
      .input("input_sequence", all, "A sequence.")
      .optional_input("position", indices, "A scalar; a negative one counts from the end.")
      .output("output_sequence")
      .types([](Inference& node) { node.set_type(0, sequence_of(checked_sequence(node))); });

  registry.define<ops::SequenceAt>("SequenceAt", "The tensor at `position`.")
      .input("input_sequence", all, "A sequence.")
      .input("position", indices, "A scalar; a negative one counts from the end.")
      .output("tensor")
      .types([](Inference& node) { node.set_type(0, {checked_sequence(node)}); });

  registry.define<ops::SequenceLength>("SequenceLength", "The number of tensors.")
      .input("input_sequence", all, "A sequence.")
      .output("length", DType::int64)
      .types([](Inference& node) {
        node.require_sequence(0);
        node.set_type(0, {DType::int64, Shape()});
      });

  registry
      .define<ops::SplitToSequence>(
          "SplitToSequence", "Cuts an axis into parts of the size or sizes in `split`, or 1.")
      .input("input", addressable, "The tensor to cut.")
      .optional_input("split", indices, "The length of each part, or one for all; 1 by default.")
      .attribute("axis", &ops::SplitToSequence::axis, "The axis to cut.")
      .attribute("keepdims", &ops::SplitToSequence::keepdims, "With no `split`, whether it stays.")
      .output("output_sequence")
      .types(sequence_from_tensors)
      .traits(strided);

  registry.define<ops::ConcatFromSequence>("ConcatFromSequence", "Joins the tensors into one.")
      .input("input_sequence", addressable, "A sequence.")
      .attribute("axis", &ops::ConcatFromSequence::axis, "The axis to join along.")
      .required()
      .attribute("new_axis", &ops::ConcatFromSequence::new_axis, "Whether that axis is added.")
      .output("concat_result")
      .types([](Inference& node) { node.set_type(0, {checked_sequence(node)}); });

  define_optionals(registry);
}

}  // namespace troupe::ir
