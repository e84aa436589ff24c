// Ranks sentences by how close they are in meaning to a query.
//
//     semantic_search ["QUERY" ["SENTENCE"...]]

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <numeric>
#include <troupe/troupe.hpp>

#include "examples/common/minilm.hpp"

namespace {

using troupe::Tensor;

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

void search(const std::string& query, const std::vector<std::string>& sentences) {
  const examples::MiniLm minilm;
  const troupe::Runtime runtime;
  const troupe::Model model = runtime.compile(minilm.graph);

  // The sentences run side by side, each at its own length, so nothing is padded.
  std::vector<troupe::Pending> embeddings;
  embeddings.reserve(sentences.size());
  for (const std::string& sentence : sentences) {
    embeddings.push_back(model.submit(minilm.inputs_for(sentence)));
  }
  const Tensor wanted = model.run(minilm.inputs_for(query))["embedding"];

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
