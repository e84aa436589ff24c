// Continues a text with GPT-2. The whole decoding loop is one node of the graph.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <troupe/tokenizer.hpp>

#include "examples/common/hub.hpp"
#include "examples/common/program.hpp"
#include "examples/text_generation/gpt2.hpp"

namespace {

using troupe::Symbol;
using troupe::Symbols;
using troupe::Tensor;
namespace ops = troupe::ops;

struct Options {
  std::string prompt = "The best way to learn a language is";
  std::string model = "distilbert/distilgpt2";
  std::string device = "cpu";
  std::int64_t tokens = 40;
  bool ids = false;
};

/// Takes a "prompt", and calls `on_token` with the likeliest next token, again and again.
troupe::Graph greedy_decoder(const examples::Gpt2& gpt2, std::int64_t most_new_tokens,
                             const std::function<void(std::int64_t)>& on_token) {
  troupe::Graph graph("decoder");
  // The states are the tokens that the model has yet to see, its caches, and whether to go on.
  Symbols first{graph.input("prompt", troupe::DType::int64, {troupe::dynamic})};
  for (const Tensor& cache : gpt2.empty_caches) first.push_back(graph.constant(cache));
  first.push_back(graph.constant(Tensor::scalar(true)));

  const auto report = [on_token](const std::vector<troupe::Value>& inputs) {
    on_token(inputs[0].tensor().item<std::int64_t>());
  };
  const auto goes_on = [](const Symbols& states) { return states.back(); };
  const auto step = [&](const Symbols& states) {
    Symbols next = graph.call(gpt2.step, {states.begin(), states.end() - 1});
    const Symbol token = next[0] = graph.add(ops::ArgMax{.axis = 1, .keepdims = false}, next[0]);
    graph.callback(report, {token}, "report");
    const Symbol end = graph.constant(Tensor::scalar(gpt2.end_of_text));
    next.push_back(graph.add(ops::Not{}, graph.add(ops::Equal{}, token, end)));
    return troupe::LoopValues{.states = next};
  };
  const troupe::LoopValues last =
      graph.while_loop(first, goes_on, step, {.max_iterations = most_new_tokens, .name = "decode"});
  graph.output("last token", last.states[0]);
  return graph;
}

void generate(const Options& options) {
  const auto file = std::bind_front(examples::model_file, options.model);
  const troupe::Tokenizer tokeniser(file("tokenizer.json"));
  const auto gpt2 = examples::Gpt2::load(file("config.json"), file("model.safetensors"));

  std::vector<std::int64_t> prompt = tokeniser.encode(options.prompt).ids;
  if (prompt.empty()) prompt.push_back(gpt2.end_of_text);
  if (options.tokens > gpt2.most_tokens - std::ssize(prompt)) {
    throw std::runtime_error(
        fmt::format("the model has room for {} tokens, but the prompt has {} and --tokens is {}",
                    gpt2.most_tokens, prompt.size(), options.tokens));
  }

  troupe::Detokenizer text(tokeniser);
  const auto print = [&](std::int64_t token) {
    std::cout << (options.ids ? fmt::format("{} ", token) : text.push(token)) << std::flush;
  };
  const troupe::Runtime runtime;
  const troupe::Model model = runtime.compile(greedy_decoder(gpt2, options.tokens, print),
                                              {.device = troupe::Device::parse(options.device)});
  std::ranges::for_each(prompt, print);
  model.run({{"prompt", Tensor::of<std::int64_t>({std::ssize(prompt)}, prompt)}});
  std::cout << text.flush() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Continues a text with the likeliest words.");
  app.option_defaults()->always_capture_default();
  app.add_option("PROMPT", options.prompt, "The text to continue");
  app.add_option("--model", options.model, "A GPT-2 model on Hugging Face, or a folder with one");
  app.add_option("--device", options.device, "Where to run: cpu, cuda or cuda:N");
  app.add_option("--tokens", options.tokens, "The most tokens to add")->check(CLI::PositiveNumber);
  app.add_flag("--ids", options.ids, "Print the tokens' numbers instead of their text");
  return examples::run_program(app, argc, argv, [&] {
    generate(options);
    return true;
  });
}
