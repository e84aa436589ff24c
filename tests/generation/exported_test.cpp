// Generators over small models as their exporters write them. tests/decoders/write_cases.py made
// the files, and the expected values.

#include "tests/decoders/support.hpp"
#include "tests/generation/toy_model.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/sources.hpp"

namespace troupe::test {
namespace {

std::filesystem::path stored_file(const std::string& name) {
  return source_file("tests/decoders/stored") / name;
}

TokenIds first_row(const Tensor& rows) {
  const Tensor row = part_of(rows, 0, 0, 1);
  return {row.values<std::int64_t>().begin(), row.values<std::int64_t>().end()};
}

}  // namespace

TEST_CASE("A generator gives each exporter's decoder the inputs that it needs",
          "[generation][decoders]") {
  const std::string name = GENERATE("genai_f32", "genai_sliding", "genai_f16", "genai_int4",
                                    "optimum_merged", "torch_opset18", "torch_opset23");
  CAPTURE(name);
  const ToyModel toy;
  toy.use_export(name);
  const NamedValues stored = read_tensors(stored_file(name + ".npz"));
  const Generator generator(runtime(), toy.folder(), {.prompt_piece = 3});
  // The second time, it starts from what the first has left.
  for (int time = 0; time < 2; ++time) {
    std::vector<Tensor> found;
    const auto follow = [&](auto /*tokens*/, std::span<float> logits) {
      found.push_back(Tensor::of<float>({1, 1, std::ssize(logits)}, logits));
      if (found.size() < 5)
        logits[first_row(stored[fmt::format("{}/input_ids", found.size())])[0]] = 1000;
    };
    const GenerateOptions options{
        .max_tokens = 5, .logits_processor = follow, .ignore_end_tokens = true, .scope = "test"};
    const std::size_t reused =
        generator.generate({first_row(stored["0/input_ids"])}, options).wait().reused_tokens;
    // These have a wrong mask after a cache, a first step of its own, and caches that forget.
    const bool starts_afresh =
        name == "genai_f16" || name == "optimum_merged" || name == "genai_sliding";
    CHECK(reused == (time == 0 || starts_afresh ? 0U : 6U));
    for (std::size_t step = 0; step < 5; ++step) {
      const Tensor all =
          part_of(stored[fmt::format("{}/logits", step)], 0, 0, 1).cast(DType::float32);
      const Tensor expected = part_of(all, 1, all.shape()[1] - 1, 1);
      if (name == "genai_f16" || name == "genai_int4") {
        CHECK(cosine_similarity(found.at(step), expected) > 0.999);
      } else {
        CHECK_THAT(found.at(step), Near(expected, 1e-4));
      }
    }
  }
}

TEST_CASE("Users who decode together get the bits that each gets alone", "[generation][decoders]") {
  const ToyModel toy;
  toy.use_export("genai_int4");
  const Generator generator(runtime(), toy.folder(), {.prompt_piece = 4});
  const auto ask = [&](std::int64_t user) {
    return generator.generate(
        {TokenIds(1 + user, 3 + user)},
        {.temperature = 1, .seed = user, .ignore_end_tokens = true, .log_probabilities = 0});
  };
  std::vector<Reply> together;
  for (std::int64_t user = 0; user < 12; ++user) together.push_back(ask(user));
  for (std::int64_t user = 0; user < 12; ++user) {
    const Generated crowded = together[user].wait();
    const Generated alone = ask(user).wait();
    CHECK(crowded.token_ids == alone.token_ids);
    CHECK(crowded.scores.back().chosen.log_probability ==
          alone.scores.back().chosen.log_probability);
  }
}

TEST_CASE("A generator runs an encoder and its decoder as optimum writes them",
          "[generation][decoders]") {
  const ToyModel toy(R"(, "decoder_start_token_id": 0)");
  copy_file(stored_file("t5_decoder.onnx"), toy.folder() / "decoder_model_merged.onnx");
  CHECK_FAILS(Generator(runtime(), toy.folder()), io, "encoder_model.onnx");
  copy_file(stored_file("t5_encoder.onnx"), toy.folder() / "encoder_model.onnx");
  const NamedValues stored = read_tensors(stored_file("t5.npz"));
  const TokenIds expected = first_row(stored["reply"]);
  const Generator generator(runtime(), toy.folder());
  const GenerateOptions options{.max_tokens = expected.size(), .ignore_end_tokens = true};
  CHECK(generator.generate({first_row(stored["prompt"])}, options).wait().token_ids == expected);
  const Generated rest =
      generator
          .generate({{0, expected[0], expected[1]}, {{"input_ids", stored["prompt"]}}}, options)
          .wait();
  CHECK(std::ranges::equal(std::span(expected).subspan(2),
                           std::span(rest.token_ids).first(expected.size() - 2)));
}

}  // namespace troupe::test
