#include "examples/common/minilm.hpp"

#include "examples/common/hub.hpp"

namespace examples {
namespace {

using troupe::DType;
using troupe::Symbol;
using troupe::Tensor;
namespace ops = troupe::ops;

constexpr const char* repository = "Xenova/all-MiniLM-L6-v2";

/// The encoder gives a vector for each token. This wraps it in a graph that adds up those of the
/// tokens that are not padding, and scales the sum to length 1.
troupe::Graph sentence_embedder(const troupe::Graph& encoder) {
  troupe::Graph graph("sentence embedder");
  const Symbol tokens = graph.input("tokens", DType::int64, {troupe::dynamic, troupe::dynamic});
  const Symbol mask = graph.add(ops::Sign{}, tokens);
  const Symbol types = mask * 0;
  const Symbol vectors = graph.call(encoder, {tokens, mask, types}).front();

  const Symbol axis = graph.constant(Tensor::of<std::int64_t>({1}, {1}));
  const Symbol shares =
      graph.add(ops::Unsqueeze{}, graph.add(ops::Cast{DType::float32}, mask), axis);
  const Symbol sum = graph.add(ops::Squeeze{}, graph.add(ops::MatMul{}, shares, vectors), axis);
  graph.output("embedding", graph.add(ops::LpNormalization{}, sum));
  return graph;
}

}  // namespace

MiniLm::MiniLm()
    : graph(sentence_embedder(troupe::Graph::load(fetch_from_hub(repository, "onnx/model.onnx")))),
      tokeniser_(fetch_from_hub(repository, "tokenizer.json")) {}

troupe::Inputs MiniLm::inputs_for(std::string_view text) const {
  const std::vector<std::int64_t> tokens =
      tokeniser_
          .encode(text, {.split_special_tokens = true, .max_length = most_tokens, .pad = false})
          .ids;
  return {{"tokens", Tensor::of<std::int64_t>({1, std::ssize(tokens)}, tokens)}};
}

}  // namespace examples
