// Serves sentence embeddings to the program that starts it: a line of text on standard input gets a
// line of JSON on standard output. `troupe serve` does that over HTTP. This shows how to build such
// a service into your own program, with your own stages, and with batches of unequal lengths.
//
//     embedding_server < sentences.txt > embeddings.jsonl

#include <iostream>
#include <nlohmann/json.hpp>

#include "examples/common/minilm.hpp"
#include "examples/common/program.hpp"

namespace {

using nlohmann::json;

troupe::Pipeline make_pipeline(const troupe::Runtime& runtime, const examples::MiniLm& minilm,
                               const std::string& device) {
  const troupe::stages::Map tokenise{[&](const troupe::Item& item) {
    return minilm.inputs_for(item["text"].item<std::string>());
  }};
  const troupe::stages::Infer embed{
      .model = {minilm.graph, {.device = troupe::Device::parse(device)}},
      // Sentences share a batch only if they are about as long, so little of it is padding.
      .batching = {.max_size = 32, .padding = {{"tokens"}}, .buckets = {16, 32, 64, 128}},
  };
  return {runtime, {{"tokenise", tokenise}, {.name = "embed", .work = embed, .channel = {32}}}};
}

void answer(const troupe::Delivery& delivery) {
  const troupe::Result& result = delivery.result;
  const json line = result.ok() ? json{{"embedding", result.outputs()["embedding"].values<float>()}}
                                : json{{"error", result.error().what()}};
  std::cout << line.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  std::string device = "cpu";
  CLI::App app("Writes a line of JSON with the embedding of each line of standard input.");
  app.add_option("--device", device, "Where to run: cpu, cuda or cuda:N")->capture_default_str();
  return examples::run_program(app, argc, argv, [&] {
    const examples::MiniLm minilm;
    const troupe::Runtime runtime;
    const troupe::Pipeline pipeline = make_pipeline(runtime, minilm, device);
    // The answers keep the order of the lines, and a push waits while the pipeline is full.
    const troupe::PipelineStream lines = pipeline.open("lines", {.on_result = answer});
    for (std::string line; std::getline(std::cin, line);) {
      lines.push({{"text", troupe::Tensor::scalar(line)}});
    }
    pipeline.close_and_wait();
    return std::cout.good();
  });
}
