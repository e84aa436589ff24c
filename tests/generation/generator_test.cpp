#include <atomic>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <thread>

#include "tests/generation/toy_model.hpp"

namespace troupe::test {
namespace {

/// How often each token is drawn, if the model always gives them the chances 0.5, 0.3, 0.15 and
/// 0.05.
std::vector<double> shares_drawn(const Generator& generator, GenerateOptions options) {
  options.max_tokens = 1900;
  options.seed = 5;
  options.logits_processor = [](auto /*tokens*/, std::span<float> logits) {
    std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
    std::ranges::copy(std::array{std::log(0.15F), std::log(0.5F), std::log(0.05F), std::log(0.3F)},
                      logits.begin());
  };
  const TokenIds drawn = generator.complete("a", options).wait().token_ids;
  std::vector<double> shares;
  for (const int id : {1, 3, 0, 2})
    shares.push_back(static_cast<double>(std::ranges::count(drawn, id)) / 1900);
  return shares;
}

}  // namespace

TEST_CASE("A generator continues a prompt, however the prompt is cut", "[generation]") {
  const ToyModel toy;
  const Generator generator(runtime(), toy.folder(), {.prompt_piece = GENERATE(1U, 3U, 128U)});
  const Generated reply = generator.complete("bd cab", {.max_tokens = 4}).wait();
  CHECK(reply.prompt_token_ids == TokenIds{1, 3, 6, 2, 0, 1});
  CHECK(reply.token_ids == TokenIds{6, 5, 3, 6});
  CHECK(reply.text == " \uFFFDd ");
  CHECK(reply.reason == StopReason::length);
  CHECK(generator.chat({{"user", "b"}, {"user", "c"}}, {.max_tokens = 1}).wait().prompt_token_ids ==
        TokenIds{1, 7, 2, 7});
}

TEST_CASE("A reply comes in whole characters, and ends before a stop string", "[generation]") {
  const ToyModel toy;
  const Generator generator(runtime(), toy.folder());
  Strings pieces;
  const auto reply_with = [&](const Strings& stops) {
    pieces.clear();
    GenerateOptions options = ToyModel::saying({0, 4, 5, 1, 1, 2, 3, 1});
    options.on_text = [&](std::string_view text) { pieces.emplace_back(text); };
    options.stop = stops;
    return generator.complete("a", options).wait();
  };
  const Generated whole = reply_with({});
  CHECK(pieces == Strings{"a", "é", "b", "b", "c", "d", "b"});
  CHECK(whole.token_ids.back() == ToyModel::end_token);
  CHECK(whole.reason == StopReason::end_token);

  const Generated cut = reply_with({"bca", "bcd"});
  CHECK(pieces == Strings{"a", "é", "b"});
  CHECK(cut.text == "aéb");
  CHECK(cut.token_ids == TokenIds{0, 4, 5, 1, 1, 2, 3});
  CHECK(cut.reason == StopReason::stop_string);
  CHECK(reply_with({"ba"}).text == "aébbcdb");
}

TEST_CASE("Sampling draws by temperature, top-k, top-p and min-p", "[generation]") {
  const ToyModel toy(R"(, "do_sample": true, "top_k": 3)");
  const Generator generator(runtime(), toy.folder());
  const auto check = [&](const GenerateOptions& options, const std::vector<double>& weights) {
    const std::vector<double> shares = shares_drawn(generator, options);
    CAPTURE(shares, weights);
    // Three standard deviations.
    for (std::size_t place = 0; place < 4; ++place) {
      const double expected = weights[place] / std::reduce(weights.begin(), weights.end());
      CHECK(std::abs(shares[place] - expected) <= 3 * std::sqrt(expected * (1 - expected) / 1900));
    }
  };
  check({}, {50, 30, 15, 0});
  check({.top_k = 0}, {50, 30, 15, 5});
  check({.temperature = 0.5, .top_k = 0}, {2500, 900, 225, 25});
  check({.temperature = 0}, {1, 0, 0, 0});
  check({.top_k = 0, .top_p = 0.82}, {50, 30, 15, 0});
  check({.top_p = 0.82}, {50, 30, 0, 0});
  check({.top_p = 0}, {1, 0, 0, 0});
  check({.min_p = 0.4}, {50, 30, 0, 0});

  const auto with_seed = [&](std::optional<std::uint64_t> seed) {
    return generator.complete("a", {.max_tokens = 100, .seed = seed}).wait().token_ids;
  };
  CHECK(with_seed(1) == with_seed(1));
  CHECK(with_seed(1) != with_seed(2));
  CHECK(with_seed({}) != with_seed({}));
}

TEST_CASE("Penalties change the logits, and log-probabilities are the model's own",
          "[generation]") {
  const ToyModel toy(R"(, "suppress_tokens": [6], "begin_suppress_tokens": [5])");
  std::vector<std::vector<float>> seen;
  const auto note = [&](auto /*tokens*/, std::span<float> logits) {
    seen.emplace_back(logits.begin(), logits.end() - 1);
    logits[1] = 100;
  };
  const Generated reply = Generator(runtime(), toy.folder())
                              .complete("c", {.max_tokens = 3,
                                              .repetition_penalty = 2,
                                              .presence_penalty = 0.5,
                                              .frequency_penalty = 0.25,
                                              .logits_processor = note,
                                              .log_probabilities = 2})
                              .wait();
  constexpr float never = -std::numeric_limits<float>::infinity();
  CHECK(seen[0] == std::vector<float>{-2, -1, 0, -1, -2, never, never});
  CHECK(seen[2] == std::vector<float>{-4, -7, -4, -1, 0, -1, never});

  const double total =
      std::log(1 + 2 * std::exp(-1) + 2 * std::exp(-2) + std::exp(-3) + std::exp(-4));
  const TokenScores& first = reply.scores.at(0);
  CHECK_THAT(first.chosen.log_probability, Catch::Matchers::WithinAbs(-1 - total, 1e-6));
  REQUIRE(first.likeliest.size() == 2);
  CHECK(first.likeliest[0].id == 2);
  CHECK(first.likeliest[1].id == 1);
  CHECK_THAT(first.likeliest[0].log_probability, Catch::Matchers::WithinAbs(-total, 1e-6));
}

TEST_CASE("A prefix is reused only in its own conversation or scope", "[generation]") {
  const ToyModel toy;
  const Generator generator(runtime(), toy.folder(),
                            {.prefix_cache_limit = 30 * ToyModel::bytes_per_token});
  const auto reused = [](const Reply& pending) {
    const Generated reply = pending.wait();
    CHECK(reply.token_ids ==
          ToyModel::continuation(reply.prompt_token_ids, reply.token_ids.size()));
    return reply.reused_tokens;
  };
  const auto in_scope = [&](const std::string& scope, const std::string& text) {
    return reused(generator.complete(text, {.max_tokens = 3, .scope = scope}));
  };
  for (const char* const scope : {"", "", "one", "two"}) CHECK(in_scope(scope, "bcdbcdbcdb") == 0);
  CHECK(in_scope("one", "bcdbcdbcdb") == 9);
  CHECK(in_scope("one", "bcdbaa") == 4);
  // There is no room left for the one that was used least lately.
  CHECK(in_scope("two", "bcdbcdbcdb") == 0);

  Conversation talk(generator, {{"system", "a"}});
  CHECK(reused(talk.say("b", {.max_tokens = 2})) == 0);
  CHECK(reused(talk.say("c", {.max_tokens = 1})) == 5);
  CHECK(talk.messages().size() == 5);
  CHECK(talk.messages()[2].content == "bc");
  CHECK(reused(Conversation(generator, {{"system", "a"}}).say("b", {.max_tokens = 2})) == 0);
}

TEST_CASE("A new message cancels the answer, which stays as far as it came", "[generation]") {
  const ToyModel toy;
  Conversation talk(Generator(runtime(), toy.folder()));
  const Barrier barrier;
  GenerateOptions options = ToyModel::saying({2, 2, 2});
  options.on_text = [hold = barrier.in({}).on_token](std::string_view /*text*/) { hold({}); };
  const Reply first = talk.say("b", options);
  barrier.reached.wait();
  CHECK_FAILS(talk.say(std::string(3000, 'a')), invalid_argument, "context holds 2000");
  CHECK(talk.say("d", {.max_tokens = 1}).wait().prompt_token_ids == TokenIds{1, 7, 2, 7, 3, 7});
  barrier.opened.finish();
  CHECK_FAILS(first.wait(), cancelled, "cancelled");
  CHECK(first.text() == "c");
}

TEST_CASE("When memory is short, requests wait and none fails", "[generation]") {
  const ToyModel toy;
  // Either the generator sees that it is short, or the runtime runs out.
  const bool foresees = GENERATE(true, false);
  constexpr std::size_t limit = 1400 * ToyModel::bytes_per_token;
  const Runtime small({.threads = 2, .memory_limit = foresees ? 0 : limit});
  const Generator generator(small, toy.folder(), {.memory_limit = foresees ? limit : 100 * limit});
  std::vector<Reply> replies;
  std::vector<TokenIds> heard(6);
  std::atomic<int> tokens_in_all = 0;
  std::vector<int> tokens_before(6);
  for (std::int64_t user = 0; user < 6; ++user) {
    const auto note = [&, user](const TokenScores& token) {
      if (const int before = tokens_in_all++; heard[user].empty()) tokens_before[user] = before;
      heard[user].push_back(token.chosen.id);
    };
    replies.push_back(generator.generate({{user + 1}}, {.on_token = note, .max_tokens = 600}));
  }
  for (std::int64_t user = 0; user < 6; ++user) {
    CHECK(replies[user].wait().token_ids == ToyModel::continuation({user + 1}, 600));
    CHECK(heard[user] == replies[user].wait().token_ids);
  }
  // Two reserve twice 257 tokens each, so a third starts only when one of them has ended.
  if (foresees) CHECK(tokens_before[2] >= 600);
  if (!foresees) CHECK_FAILS(generator.complete("a").wait(), out_of_memory, "limit");
}

TEST_CASE("A cancel, a deadline or a failure touches only its own reply", "[generation]") {
  const ToyModel toy;
  const Generator generator(runtime(), toy.folder(), {.max_running = 1});
  const Barrier barrier;
  const Reply running = generator.complete("b", barrier.in({.max_tokens = 5}));
  const Reply cancelled = generator.complete("b");
  const Reply failing =
      generator.complete("b", {.on_text = [](auto) { throw std::runtime_error("no paper"); }});
  const Reply late = generator.complete("b", {.deadline = std::chrono::nanoseconds(1)});
  const Reply last = generator.complete("c", {.max_tokens = 5});
  cancelled.cancel();
  CHECK_FAILS(cancelled.wait(), cancelled, "cancelled");
  CHECK_FAILS(late.wait(), deadline_exceeded, "deadline");
  CHECK_FALSE(last.done());
  barrier.opened.finish();
  CHECK_FAILS(failing.wait(), custom_failed, "no paper");
  CHECK(running.wait().token_ids == ToyModel::continuation({1}, 5));
  CHECK(last.wait().token_ids == ToyModel::continuation({2}, 5));
}

TEST_CASE("Replies outlive their generator, and end with their runtime", "[generation]") {
  const ToyModel toy;
  std::optional<Runtime> own(RuntimeOptions{.threads = 2, .synchronous = GENERATE(false, true)});
  CHECK(Generator(*own, toy.folder()).complete("b").wait().token_ids.size() == 2000);
  own.emplace(RuntimeOptions{.threads = 2});
  const Generator generator(*own, toy.folder(), {.max_running = 1});
  std::vector<Reply> replies;
  const auto dawdle = [](const TokenScores& /*token*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  for (int count = 0; count < 5000; ++count)
    replies.push_back(generator.complete("b", {.on_token = dawdle}));
  own.reset();
  CHECK_FAILS(replies.front().wait(), shut_down, "");
  CHECK_FAILS(replies.back().wait(), shut_down, "");
  CHECK_FAILS(generator.complete("b").wait(), shut_down, "");
}

TEST_CASE("A faulty folder, prompt or option is refused by name", "[generation]") {
  const ToyModel toy;
  const auto load = [&](const GeneratorOptions& options = {}) {
    return Generator(runtime(), toy.folder(), options);
  };
  const Generator generator = load();
  CHECK_FAILS(generator.complete(std::string(2001, 'a')), invalid_argument,
              "2001 tokens, but the model's context holds 2000");
  CHECK_FAILS(generator.complete(""), invalid_argument, "bos_token_id");
  CHECK_FAILS(generator.generate({{-1}}), invalid_argument, "token id -1");
  CHECK_FAILS(generator.generate({{1}, {{"x", floats({1})}}}), invalid_argument, "no encoder");
  CHECK_FAILS(generator.complete("a", {.max_tokens = 0}), invalid_argument, "max_tokens");
  CHECK_FAILS(generator.complete("a", {.top_p = NAN}), invalid_argument, "top_p is nan");
  CHECK_FAILS(generator.complete("a", {.stop = {""}}), invalid_argument, "stop strings");
  const auto spoil = [](auto /*tokens*/, std::span<float> logits) {
    std::ranges::fill(logits, NAN);
  };
  CHECK_FAILS(generator.complete("a", {.logits_processor = spoil}).wait(), not_finite, "logit");
  const Graph strange = ToyModel::decoder("mood");
  CHECK_FAILS(load({.decoder = &strange}), unsupported, "input \"mood\"");

  toy.write("chat_template.jinja", "{% include 'other' %}");
  CHECK_FAILS(load().chat({}), unsupported, "the tag \"include\"");
  CHECK(load().complete("b", {.max_tokens = 1}).wait().text == "b");
  toy.write("generation_config.json", R"({"eos_token_id": "end"})");
  CHECK_FAILS(load(), invalid_model, "\"eos_token_id\" is faulty");
  toy.write("generation_config.json", "{");
  CHECK_FAILS(load(), invalid_model, "generation_config.json is not JSON");
  remove(toy.folder() / "generation_config.json");
  for (const std::string file : {"model.onnx", "tokenizer.json", "config.json"}) {
    remove(toy.folder() / file);
    CHECK_FAILS(load(), io, file);
  }
}

TEST_CASE("troupe generate answers once or chats, and troupe bench times a folder",
          "[generation][cli]") {
  using Catch::Matchers::ContainsSubstring;
  const ToyModel toy;
  const std::string folder = toy.folder();
  CHECK(troupe_command({"generate", folder, "--raw", "--prompt=b", "--max-tokens=2"}).out ==
        "bc\n");
  CHECK(troupe_command({"generate", folder, "--max-tokens=1"}, "\uFEFFb\r\n\r\nb\r\n").out ==
        "b\nd\n");
  CHECK_THAT(troupe_command({"generate", folder, "--prompt=b", "--max-tokens=2", "--json"}).out,
             ContainsSubstring(R"({"text":"bc","token_ids":[1,2],"prompt_token_ids":[1,7],)"));
  CHECK(troupe_command({"generate", folder, "--top-p=2"}).status == 2);
  CHECK(troupe_command({"bench", folder, "--in-flight=2"}).status == 2);
  const Finished timed = troupe_command(
      {"bench", folder, "--users=3", "--prompt-tokens=5", "--new-tokens=9", "--json"});
  CHECK_THAT(timed.out,
             ContainsSubstring(R"("runs":9)") && ContainsSubstring("prefill_per_second") &&
                 ContainsSubstring("decode_per_second") && ContainsSubstring("first_token_ms"));
  remove(toy.folder() / "chat_template.jinja");
  const Finished refused = troupe_command({"generate", folder, "--prompt=b"});
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, ContainsSubstring("chat_template.jinja") && ContainsSubstring("--raw"));
}

}  // namespace troupe::test
