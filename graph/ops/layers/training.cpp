// Operators that steer gradients, apply them, or carry values between the passes.

#include "graph/ops/layers/training.hpp"

#include <algorithm>

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

constexpr Type tape_type{.kind = Value::Kind::tape};

void require_tape(const Inference& node) {
  require(node.type(0) == tape_type, "input tape is {}, but must be a tape", node.type(0));
}

void recall_types(Inference& node) {
  require_tape(node);
  node.require_tensor(1);
  const Type type = recalled_type(node.op<ops::Recall>());
  const auto is_dim = [](std::int64_t dim) { return dim >= dynamic; };
  require(
      type.kind != Value::Kind::none && std::ranges::all_of(type.shape.value_or(Shape()), is_dim),
      "it cannot give {}", type);
  node.set_type(0, type);
}

void define_tapes(OpRegistry& registry) {
  constexpr Traits holds{.strided = true, .internal = true};
  registry.define<ops::NewTape>("NewTape", "A tape that holds nothing.")
      .output("tape")
      .types([](Inference& node) { node.set_type(0, tape_type); })
      .traits(holds);
  registry.define<ops::Record>("Record", "Adds a value to a tape.")
      .input("tape", dtypes::all)
      .input("value", dtypes::all)
      .output("tape")
      .types([](Inference& node) {
        require_tape(node);
        node.set_type(0, tape_type);
      })
      .traits(holds);
  registry.define<ops::Recall>("Recall", "A value from a tape.")
      .input("tape", dtypes::all)
      .input("position", dtypes::int64)
      .attribute("dtype", &ops::Recall::dtype, "")
      .attribute("has_shape", &ops::Recall::has_shape, "")
      .attribute("shape", &ops::Recall::shape, "")
      .attribute("kind", &ops::Recall::kind, "",
                 {"none", "tensor", "sequence", "object", "row_sparse", "csr", "tape"})
      .attribute("optional", &ops::Recall::optional, "")
      .output("value")
      .types(recall_types)
      .traits(holds);
}

std::size_t count_states(const Inference& node) {
  std::size_t count = 0;
  while (count < UpdateInput::most_states && node.has(UpdateInput::first_state + count)) ++count;
  return count;
}

void update_shapes(Inference& node) {
  const std::size_t states = count_states(node);
  require(node.output_count() == 1 + states,
          "it has {} outputs, but needs one for the weight and one for each state",
          node.output_count());
  node.require_scalar(UpdateInput::learning_rate);
  node.require_scalar(UpdateInput::step);
  const Shape& weight = node.shape(UpdateInput::weight);
  const auto require_same = [&](std::size_t input, std::string_view name) {
    require(can_agree(node.shape(input), weight), "{} has the shape {}, but the weight has {}",
            name, node.shape(input), weight);
  };
  require_same(UpdateInput::gradient, "the gradient");
  for (std::size_t state = 0; state < states; ++state) {
    require_same(UpdateInput::first_state + state, "a state");
  }
  for (std::size_t output = 0; output <= states; ++output) node.set_shape(output, weight);
}

bool update_storage(Inference& node, const ops::Update& update) {
  for (std::size_t input = 0; input < node.input_count(); ++input) {
    const bool is_scalar = input == UpdateInput::learning_rate || input == UpdateInput::step;
    if (node.storage(input) == Storage::csr ||
        (is_scalar && node.storage(input) != Storage::dense)) {
      return false;
    }
  }
  const bool gives_rows = update.changes_only && is_lazy(update, node);
  for (std::size_t output = 0; output < node.output_count(); ++output) {
    node.set_storage(output,
                     gives_rows ? Storage::row_sparse : node.storage(updated_input(output)));
  }
  return true;
}

template <class Op>
Declaration define_update(OpRegistry& registry, std::string_view name, std::string_view summary) {
  Declaration op = registry.define<Op>(name, summary);
  const ops::Update& shared = op.defaults<Op>().update;
  return op.input("weight", dtypes::floats, "Dense or row_sparse.")
      .input("gradient", like(0), "Dense or row_sparse.")
      .input("learning_rate", dtypes::floats, "A scalar.")
      .attribute_at("weight_decay", &shared.weight_decay, "How hard the weight is pulled to zero.")
      .attribute_at("rescale_grad", &shared.rescale_grad, "A factor for the gradient.")
      .attribute_at("clip_gradient", &shared.clip_gradient,
                    "The largest magnitude of the gradient's elements, unless it is negative.")
      .attribute_at("lazy_update", &shared.lazy_update,
                    "Whether a row_sparse gradient leaves the other rows alone.")
      .attribute_at("changes_only", &shared.changes_only,
                    "Whether a lazy update gives only the rows that changed.")
      .output("new_weight")
      .shapes(update_shapes)
      .storage([](Inference& node) { return update_storage(node, node.op<Op>().update); })
      .traits({.is_not_onnx = true});
}

void define_updates(OpRegistry& registry) {
  define_update<ops::SgdUpdate>(registry, "SgdUpdate", "A step of gradient descent.")
      .optional_input("velocity", like(0), "The state, for momentum.")
      .attribute("momentum", &ops::SgdUpdate::momentum, "How much of the velocity is kept.")
      .optional_output("new_velocity", like(0));
  define_update<ops::AdamUpdate>(registry, "AdamUpdate", "A step of Adam, or of AdamW.")
      .input("mean", like(0), "The running mean of the gradient.")
      .input("variance", like(0), "The running mean of its square.")
      .optional_input("step", dtypes::int64, "Its number from 1, to correct both for their bias.")
      .attribute("beta1", &ops::AdamUpdate::beta1, "How much of the mean is kept.")
      .attribute("beta2", &ops::AdamUpdate::beta2, "How much of the variance is kept.")
      .attribute("epsilon", &ops::AdamUpdate::epsilon, "Added to the root of the variance.")
      .attribute("decoupled", &ops::AdamUpdate::decoupled, "Whether weight decay is as in AdamW.")
      .output("new_mean")
      .output("new_variance");
  define_update<ops::AdaGradUpdate>(registry, "AdaGradUpdate", "A step of AdaGrad.")
      .input("history", like(0), "The sum of the squares of the gradients so far.")
      .attribute("epsilon", &ops::AdaGradUpdate::epsilon, "Added to the history under the root.")
      .output("new_history")
      .shapes([](Inference& node) {
        require(node.op<ops::AdaGradUpdate>().update.weight_decay == 0, "weight_decay must be 0");
        update_shapes(node);
      });
}

void mask_shape(Inference& node) {
  for (std::size_t input = 0; input < 3; ++input) node.require_scalar(input);
  given_shape(node);
}

DType mask_dtype(const Inference& node) {
  const DType dtype = node.op<ops::DropoutMask>().dtype;
  require(dtypes::floats.contains(dtype), "dtype is {}, but must be one of floats", dtype);
  return dtype;
}

}  // namespace

Type recalled_type(const ops::Recall& op) {
  return {op.dtype, op.has_shape ? std::optional(Shape(op.shape)) : std::nullopt, op.kind,
          op.optional};
}

bool is_lazy(const ops::Update& update, const Inference& node) {
  bool lazy = update.lazy_update && node.storage(UpdateInput::gradient) == Storage::row_sparse;
  for (std::size_t state = 0; state < count_states(node); ++state) {
    lazy &= node.storage(UpdateInput::first_state + state) == node.storage(UpdateInput::weight);
  }
  return lazy;
}

void define_training(OpRegistry& registry) {
  const auto same_type = [](Inference& node) { node.set_type(0, node.type(0)); };
  registry
      .define<ops::StopGradient>("StopGradient", "Its input, through which no gradient flows back.")
      .input("data", dtypes::all, "A value of any kind.")
      .output("output")
      .types(same_type)
      .flat()
      .traits({.strided = true,
               .keeps_layout = true,
               .moves_elements = true,
               .passes_through = true,
               .is_not_onnx = true});
  registry.define<ops::DropoutMask>("DropoutMask", "The factors that Dropout applies in training.")
      .input("key", dtypes::int64)
      .input("first_row", dtypes::int64)
      .settings()
      .input("ratio", dtypes::floats)
      .input("shape", dtypes::int64)
      .attribute("dtype", &ops::DropoutMask::dtype, "")
      .output("mask", mask_dtype)
      .shapes(mask_shape)
      .flat()
      .traits({.internal = true});
  registry.define<ops::AllReduce>("AllReduce", "The sum over the workers.")
      .input("part", dtypes::floats)
      .attribute("tag", &ops::AllReduce::tag, "")
      .output("sum")
      .types(same_type)
      .gradient([](Backward& node) {
        // Each worker has only a part of the gradient of a value that they all have.
        return Terms{emit(ops::AllReduce{node.op<ops::AllReduce>().tag + 1}, {node.gradient()})};
      })
      .traits({.opaque = true, .strided = true, .internal = true});
  define_tapes(registry);
  define_updates(registry);
}

}  // namespace troupe::ir
