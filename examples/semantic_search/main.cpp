// Ranks sentences by how close they are in meaning to a query.
//
//     semantic_search ["QUERY" ["SENTENCE"...]]

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <numeric>
#include <troupe/troupe.hpp>

#include "examples/common/hub.hpp"
#include "examples/common/wordpiece.hpp"

namespace {

using troupe::DType;
using troupe::Symbol;
using troupe::Tensor;
namespace ops = troupe::ops;

constexpr const char* repository = "Xenova/all-MiniLM-L6-v2";
constexpr std::size_t most_tokens = 256;

std::vector<std::string> default_sentences() {
  return {
      "Knead the dough, let it rise, and put it in a hot oven.",
      "The night train to Vienna leaves from platform four.",
      "A kitten was dozing on the windowsill.",
      "Add more worker threads if the queue keeps growing.",
      "Interest rates rose for the third quarter in a row.",
      "Profile the program before you try to optimise it.",
  };
}

/// The encoder gives a vector for each token. This wraps it in a graph that takes one sentence's
/// tokens, averages their vectors and scales the result to length 1.
troupe::Graph sentence_embedder(const troupe::Graph& encoder) {
  troupe::Graph graph("sentence embedder");
  const Symbol tokens = graph.input("tokens", DType::int64, {1, troupe::dynamic});
  const Symbol shape = graph.add(ops::Shape{}, tokens);
  const Symbol mask = graph.add(ops::ConstantOfShape{Tensor::scalar<std::int64_t>(1)}, shape);
  const Symbol types = graph.add(ops::ConstantOfShape{Tensor::scalar<std::int64_t>(0)}, shape);

  const Symbol vectors = graph.call(encoder, {tokens, mask, types}).front();
  const Symbol token_axis = graph.constant(Tensor::of<std::int64_t>({1}, {1}));
  const Symbol mean = graph.add(ops::ReduceMean{.keepdims = false}, vectors, token_axis);
  graph.output("embedding", graph.add(ops::LpNormalization{}, mean));
  return graph;
}

void search(const std::string& query, const std::vector<std::string>& sentences) {
  const examples::WordPiece tokeniser(examples::fetch_from_hub(repository, "vocab.txt"));
  const auto encoder = troupe::Graph::load(examples::fetch_from_hub(repository, "onnx/model.onnx"));
  const troupe::Runtime runtime;
  const troupe::Model model = runtime.compile(sentence_embedder(encoder));

  const auto inputs_for = [&](const std::string& text) -> troupe::Inputs {
    const std::vector<std::int64_t> tokens = tokeniser.encode(text, most_tokens);
    return {{"tokens", Tensor::of<std::int64_t>({1, std::ssize(tokens)}, tokens)}};
  };

  // The sentences run side by side, each at its own length, so nothing is padded.
  std::vector<troupe::Pending> embeddings;
  embeddings.reserve(sentences.size());
  for (const std::string& sentence : sentences)
    embeddings.push_back(model.submit(inputs_for(sentence)));
  const Tensor wanted = model.run(inputs_for(query))["embedding"];

  std::vector<std::pair<float, std::string>> ranking;
  for (std::size_t index = 0; index < sentences.size(); ++index) {
    const Tensor found = embeddings[index].wait()["embedding"];
    const auto values = found.values<float>();
    const float cosine =
        std::inner_product(values.begin(), values.end(), wanted.values<float>().begin(), 0.0F);
    ranking.emplace_back(cosine, sentences[index]);
  }
  std::ranges::sort(ranking, std::greater());

  fmt::println("Closest to \"{}\":", query);
  for (const auto& [cosine, sentence] : ranking) fmt::println("  {:6.3f}  {}", cosine, sentence);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && (words[0] == "--help" || words[0] == "-h")) {
    fmt::println(R"(Usage: semantic_search ["QUERY" ["SENTENCE"...]])");
    return 0;
  }
  search(words.empty() ? "How can I make my code faster?" : words[0],
         words.size() > 1 ? std::vector(words.begin() + 1, words.end()) : default_sentences());
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
