#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

constexpr std::string_view seed_doc = "With one, every model draws the same series.";

template <class Op>
DType drawn_dtype(const Inference& node) {
  const DType given = node.op<Op>().dtype;
  const DType dtype = given != DType::undefined ? given : node.dtype(0);
  require(dtypes::floats.contains(dtype) || dtype == DType::undefined, "it cannot draw {}", dtype);
  return dtype;
}

void declare_draw(Declaration op, const ops::RandomNormalLike& draw) {
  op.attribute_at("mean", &draw.mean, "The mean.")
      .attribute_at("scale", &draw.scale, "The standard deviation.");
}

void declare_draw(Declaration op, const ops::RandomUniformLike& draw) {
  op.attribute_at("low", &draw.low, "The least value.")
      .attribute_at("high", &draw.high, "The bound above.");
}

template <class Draw>
Declaration drawing(Declaration op, const Draw& draw) {
  declare_draw(op, draw);
  return op.attribute_at("dtype", &draw.dtype, "By default that of the input, or float32.")
      .attribute_at("seed", &draw.seed, seed_doc);
}

template <class Op>
void define_draw_like(Declaration op) {
  drawing(op, op.defaults<Op>())
      .input("input", dtypes::all, "It gives the shape.")
      .output("output", drawn_dtype<Op>)
      .shapes(same_shape)
      .flat()
      .traits({.effectful = true, .strided = true});
}

template <class Op>
void define_draw(Declaration op) {
  drawing(op, op.defaults<Op>().draw)
      .attribute("shape", &Op::shape, "That of the result.")
      .required()
      .output(
          "output", +[](const Inference& /*node*/) { return DType::undefined; })
      .definition([](const Expansion& node) {
        const Term zero = node.pen.constant(Tensor::scalar(0.0F));
        return Terms{emit(node.op<Op>().draw, {zero.expanded(zero.integers(node.op<Op>().shape))})};
      });
}

/// The class whose score is highest after Gumbel noise has been added.
Terms draw_classes(const Expansion& node) {
  const auto [dtype, count, seed] = node.op<ops::Multinomial>();
  const Term scores = node.input()
                          .unsqueezed({1})
                          .expanded(node.input().integers({1, count, 1}))
                          .as(DType::float64);
  const Term noise = emit(ops::RandomUniformLike{.seed = seed}, {scores});
  return {emit(ops::ArgMax{2, false}, {scores - emit(ops::Log{}, {-emit(ops::Log{}, {noise})})})
              .as(dtype)};
}

}  // namespace

void define_random(OpRegistry& registry) {
  define_draw_like<ops::RandomNormalLike>(registry.define<ops::RandomNormalLike>(
      "RandomNormalLike", "Normal numbers, shaped like a tensor."));
  define_draw_like<ops::RandomUniformLike>(registry.define<ops::RandomUniformLike>(
      "RandomUniformLike", "Uniform numbers, shaped like a tensor."));
  define_draw<ops::RandomNormal>(
      registry.define<ops::RandomNormal>("RandomNormal", "Normal numbers."));
  define_draw<ops::RandomUniform>(
      registry.define<ops::RandomUniform>("RandomUniform", "Uniform numbers."));
  registry.define<ops::Multinomial>("Multinomial", "Draws classes for each row.")
      .input("input", dtypes::floats, "Logits, of shape [batch, classes].")
      .attribute("dtype", &ops::Multinomial::dtype, "int32 or int64.")
      .attribute("sample_size", &ops::Multinomial::sample_size, "How many to draw.")
      .attribute("seed", &ops::Multinomial::seed, seed_doc)
      .output(
          "output", +[](const Inference& node) { return node.op<ops::Multinomial>().dtype; })
      .definition(draw_classes);
  registry.define<ops::Sample>("Sample", "Chooses a language model's next token.")
      .input("logits", DTypeSet{DType::float32}, "One for each token of the vocabulary.")
      .input("tokens", dtypes::int64, "The tokens so far, for the penalties.")
      .input("settings", DTypeSet{DType::float64},
             "From `Sampling::to_tensor`. If it is empty, nothing is chosen.")
      .output("ids", DType::int64)
      .output("log_probabilities", DType::float32)
      .shapes([](Inference& node) {
        for (std::size_t output = 0; output < 2; ++output) node.set_shape(output, {dynamic});
      })
      .flat()
      .traits({.sized_by_data = true, .is_not_onnx = true});
}

}  // namespace troupe::ir
