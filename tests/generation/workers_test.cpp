// Generators whose decoders run on workers.

#include <csignal>

#include "tests/cluster/workers.hpp"
#include "tests/generation/toy_model.hpp"

namespace troupe::test {
namespace {

std::vector<float> log_probabilities_of(const Generated& reply) {
  std::vector<float> all;
  for (const TokenScores& token : reply.scores) {
    all.push_back(token.chosen.log_probability);
    for (const ScoredToken& other : token.likeliest) all.push_back(other.log_probability);
  }
  return all;
}

const GenerateOptions with_every_setting{.max_tokens = 20,
                                         .temperature = 1.5,
                                         .top_p = 0.9,
                                         .min_p = 0.01,
                                         .repetition_penalty = 1.3,
                                         .presence_penalty = 0.2,
                                         .frequency_penalty = 0.1,
                                         .seed = 5,
                                         .ignore_end_tokens = true,
                                         .log_probabilities = 2};

}  // namespace

TEST_CASE("Each exporter's decoder gives the same reply on workers, in as few bytes at any length",
          "[cluster][generation]") {
  const std::string name = GENERATE("genai_f32", "genai_sliding", "genai_f16", "genai_int4",
                                    "optimum_merged", "torch_opset18", "torch_opset23");
  CAPTURE(name);
  const ToyModel toy;
  toy.use_export(name);
  const Workers workers(2);
  const Generator generator(runtime(), toy.folder(), {.compile = workers.all(), .prompt_piece = 3});
  CHECK(workers_in_use(generator.model()).size() == 2);

  GenerateOptions options = with_every_setting;
  std::vector<std::uint64_t> traffic;
  options.on_token = [&](const TokenScores& /*token*/) { traffic.push_back(workers.traffic()); };
  const Generated reply = generator.generate({{1, 2, 3, 4, 5}}, options).wait();
  const Generated expected = Generator(runtime(), toy.folder(), {.prompt_piece = 3})
                                 .generate({{1, 2, 3, 4, 5}}, with_every_setting)
                                 .wait();
  CHECK(reply.token_ids == expected.token_ids);
  const std::vector<float> scores = log_probabilities_of(expected);
  CHECK_THAT(Tensor::of<float>({60}, log_probabilities_of(reply)),
             Near(Tensor::of<float>({60}, scores)));
  CHECK(traffic.at(19) - traffic.at(18) == traffic.at(3) - traffic.at(2));
}

TEST_CASE("An encoder and its decoder run on workers", "[cluster][generation]") {
  const ToyModel toy(R"(, "decoder_start_token_id": 0)");
  const std::filesystem::path stored = source_file("tests/decoders/stored");
  copy_file(stored / "t5_decoder.onnx", toy.folder() / "decoder_model_merged.onnx");
  copy_file(stored / "t5_encoder.onnx", toy.folder() / "encoder_model.onnx");
  const auto reply_of = [&](const CompileOptions& options) {
    return Generator(runtime(), toy.folder(), {.compile = options})
        .generate({{3, 1, 4, 1, 5}}, with_every_setting)
        .wait()
        .token_ids;
  };
  const Workers workers(2);
  CHECK(reply_of(workers.all(GENERATE(false, true))) == reply_of({}));
}

TEST_CASE("Logits leave the last worker only for a function that changes them",
          "[cluster][generation]") {
  const ToyModel toy;
  const Workers workers(1);
  const Generator generator(runtime(), toy.folder(), {.compile = workers.all()});
  const auto bytes_sent_for = [&](GenerateOptions options, const TokenIds& expected) {
    const std::uint64_t before = workers[0].counters().sent_bytes;
    options.max_tokens = expected.size();
    CHECK(generator.generate({{1, 2}}, options).wait().token_ids == expected);
    return workers[0].counters().sent_bytes - before;
  };
  // The length, and then an id with its score, or eight logits.
  CHECK(bytes_sent_for({}, ToyModel::continuation({1, 2}, 3)) == 3UL * (8 + 8 + 4));
  CHECK(bytes_sent_for(ToyModel::saying({3, 0, 2}), {3, 0, 2}) == 3UL * (8 + 32));
}

TEST_CASE("A reply goes on to the bit when its workers are killed or frozen",
          "[cluster][generation]") {
  const std::string name = GENERATE("genai_int4", "optimum_merged");
  const bool replicate = GENERATE(false, true);
  CAPTURE(name, replicate);
  const ToyModel toy;
  toy.use_export(name);
  Workers workers(3, {"--patience=1"});
  const Warnings warnings;
  const Runtime own = impatient_runtime();
  const Generator generator(own, toy.folder(), {.compile = workers.all(replicate)});
  const Generated expected = generator.generate({{1, 2, 3}}, with_every_setting).wait();
  wait_until([&] { return workers.resident_bytes() == 0; });

  GenerateOptions options = with_every_setting;
  TokenIds told;
  options.on_token = [&](const TokenScores& token) {
    told.push_back(token.chosen.id);
    if (told.size() == 6) workers.keeper().kill();
    if (told.size() == 14) workers.keeper().signal(SIGSTOP);
  };
  const Generated reply = generator.generate({{1, 2, 3}}, options).wait();
  CHECK(told == expected.token_ids);
  CHECK(reply.text == expected.text);
  CHECK(log_probabilities_of(reply) == log_probabilities_of(expected));
}

TEST_CASE("A conversation stays with the replica that has its prefix, until that is lost",
          "[cluster][generation]") {
  const ToyModel toy;
  Workers workers(2);
  const Warnings warnings;
  const Generator generator(runtime(), toy.folder(), {.compile = workers.all(true)});
  TokenIds tokens{1, 2, 3};
  const auto reused_in_a_turn = [&] {
    const Generated reply = generator.generate({tokens}, {.max_tokens = 4, .scope = "one"}).wait();
    CHECK(reply.token_ids == ToyModel::continuation(tokens, 4));
    tokens.insert(tokens.end(), {reply.token_ids[0], reply.token_ids[1], 5});
    return reply.reused_tokens;
  };
  CHECK(reused_in_a_turn() == 0);
  const std::uint64_t before = workers.traffic();
  CHECK(reused_in_a_turn() >= 5);
  CHECK(reused_in_a_turn() >= 8);
  CHECK(workers.traffic() - before < ToyModel::bytes_per_token);

  workers.keeper().kill();
  CHECK(reused_in_a_turn() == 0);
  CHECK(reused_in_a_turn() > 0);
}

TEST_CASE("Users who share a prefix do not all crowd onto the replica that has it",
          "[cluster][generation]") {
  const ToyModel toy;
  const Workers workers(2);
  const Generator generator(runtime(), toy.folder(), {.compile = workers.all(true)});
  const TokenIds prompt(20, 1);
  generator.generate({prompt}, {.max_tokens = 1, .scope = "all"}).wait();
  const auto requests_of = [&](std::size_t worker) { return workers[worker].counters().requests; };
  const std::array before{requests_of(0), requests_of(1)};

  // They pile up until the workers go on.
  for (const WorkerProcess& worker : workers) worker.signal(SIGSTOP);
  std::vector<Reply> replies;
  while (replies.size() < 16)
    replies.push_back(generator.generate({prompt}, {.max_tokens = 50, .scope = "all"}));
  for (const WorkerProcess& worker : workers) worker.signal(SIGCONT);
  for (const Reply& reply : replies) {
    CHECK(reply.wait().token_ids == ToyModel::continuation(prompt, 50));
    CHECK(reply.wait().reused_tokens == 19);
  }
  CHECK(requests_of(0) > before[0]);
  CHECK(requests_of(1) > before[1]);
}

TEST_CASE("Replies go on while workers are added and removed", "[cluster][generation]") {
  const ToyModel toy;
  toy.use_export("genai_int4");
  const Workers workers(2);
  const Strings at = workers.addresses();
  const Generator generator(
      runtime(), toy.folder(),
      {.compile = {
           .workers = {at[0]}, .replicate = GENERATE(false, true), .use_all_workers = true}});
  const Generated expected = generator.generate({{1, 2, 3}}, with_every_setting).wait();
  const std::uint64_t steps = workers[0].counters().requests;
  GenerateOptions options = with_every_setting;
  options.on_token = [&, count = 0](const TokenScores& /*token*/) mutable {
    if (++count == 5) generator.model().add_worker(at[1]);
    if (count == 10) generator.model().remove_worker(at[0]);
  };
  CHECK(generator.generate({{1, 2, 3}}, options).wait().token_ids == expected.token_ids);
  CHECK(workers_in_use(generator.model()) == Strings{at[1]});
  // The caches have moved, and so nothing was computed again.
  CHECK(workers[0].counters().requests - steps <= 10);
  CHECK(workers[1].counters().requests <= 15);
}

TEST_CASE("A client that vanishes in the middle of a reply leaves nothing behind",
          "[cluster][generation]") {
  const ToyModel toy;
  const Workers workers(2, {"--patience=1"});
  const Strings at = workers.addresses();
  const Process client("troupe", {"bench", toy.folder(), "--users=4", "--runs=100000",
                                  "--use-all-workers", "--workers", at[0] + ',' + at[1]});
  wait_until([&] { return workers.resident_bytes() > 100 * ToyModel::bytes_per_token; });
  client.signal(GENERATE(SIGKILL, SIGSTOP));
  wait_until([&] {
    return std::ranges::all_of(survey_workers(runtime(), at), [](const WorkerStatus& worker) {
      // Small tensors are counted in steps.
      return worker.shards.empty() && worker.counters.resident_bytes == 0 &&
             worker.memory_in_use <= 64 << 10 && !worker.error;
    });
  });
}

}  // namespace troupe::test
