// Times a generator with many users, and prints the figures as JSON.
// bench/peers/decoder_peers.py times the peers' batches.

#include <fmt/format.h>

#include <thread>
#include <troupe/generator.hpp>
#include <troupe/troupe.hpp>

#include "bench/programs/timing.hpp"
#include "examples/common/program.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Ids = std::vector<std::int64_t>;
using Times = std::vector<Clock::time_point>;

double milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

/// A greedy reply of a fixed length, and when each of its tokens came.
struct User {
  User(const troupe::Generator& generator, Ids prompt, std::size_t tokens, std::string scope = {})
      : reply(generator.generate({std::move(prompt)},
                                 {.on_token =
                                      [all = times](const troupe::TokenScores& /*token*/) {
                                        all->push_back(Clock::now());
                                      },
                                  .max_tokens = tokens,
                                  .temperature = 0,
                                  .ignore_end_tokens = true,
                                  .scope = std::move(scope)})) {}

  double first_token_ms() const {
    reply.wait();
    return milliseconds(times->front() - start);
  }

  Clock::time_point start = Clock::now();
  std::shared_ptr<Times> times = std::make_shared<Times>();
  troupe::Reply reply;
};

/// Each prompt is a user's. They arrive 20 ms apart, and have all been answered when this returns.
std::vector<User> serve(const troupe::Generator& generator, const std::vector<Ids>& prompts,
                        std::size_t tokens) {
  std::vector<User> users;
  const Clock::time_point start = Clock::now();
  for (const Ids& prompt : prompts) {
    std::this_thread::sleep_until(start + std::ssize(users) * std::chrono::milliseconds(20));
    users.emplace_back(generator, prompt, tokens);
  }
  for (const User& user : users) user.reply.wait();
  return users;
}

void crowd(const troupe::Generator& generator, const std::vector<Ids>& prompts, std::size_t tokens,
           bool compares) {
  serve(generator, prompts, tokens);
  const std::vector<User> users = serve(generator, prompts, tokens);
  const double total = milliseconds(Clock::now() - users.front().start);
  const auto as_alone = std::ranges::count_if(users, [&](const User& user) {
    const troupe::Generated together = user.reply.wait();
    return compares && User(generator, together.prompt_token_ids, tokens).reply.wait().token_ids ==
                           together.token_ids;
  });
  fmt::println(R"({{"total_ms": {}, "as_alone": {}}})", total, as_alone);
}

/// Three users decode while a prompt of 4,000 tokens comes in. Then a conversation has two turns.
void waits(const troupe::Generator& generator, const Ids& text) {
  const auto part = [&](std::ptrdiff_t start, std::ptrdiff_t count) {
    return Ids(text.begin() + start, text.begin() + start + count);
  };
  std::vector<User> others;
  for (std::ptrdiff_t user = 0; user < 3; ++user)
    others.emplace_back(generator, part(100 * user, 30), 4000);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const double long_prompt = User(generator, part(0, 4000), 1).first_token_ms();
  double longest = 0;
  for (const User& user : others) {
    const troupe::Event ended;
    user.reply.then([ended](const troupe::Reply& /*reply*/) { ended.finish(); }).cancel();
    ended.wait();
    for (std::size_t token = 1; token < user.times->size(); ++token)
      longest = std::max(longest, milliseconds((*user.times)[token] - (*user.times)[token - 1]));
  }

  Ids conversation = part(0, 1000);
  const User first(generator, conversation, 20, "one");
  for (const Ids& more : {first.reply.wait().token_ids, part(1000, 20)})
    conversation.insert(conversation.end(), more.begin(), more.end());
  const User second(generator, conversation, 1, "one");
  fmt::println(
      R"({{"long_prompt_ms": {}, "longest_wait_ms": {}, "first_turn_ms": {}, "second_turn_ms": {}}})",
      long_prompt, longest, first.first_token_ms(), second.first_token_ms());
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Times a language model with many users.");
  std::filesystem::path folder;
  std::filesystem::path input;
  troupe::RuntimeOptions options;
  std::size_t tokens = 128;
  bool times_waits = false;
  bool compares = false;
  app.add_option("folder", folder)->required();
  app.add_option("--input", input, "An .npz file with a prompt for each user")->required();
  app.add_option("--tokens", tokens)->check(CLI::PositiveNumber);
  app.add_option("--threads", options.threads);
  app.add_flag("--alone", compares, "Also count the users who get the same tokens alone");
  app.add_flag("--waits", times_waits, "Time waits instead, with one prompt of 4,000 tokens");
  return examples::run_program(app, argc, argv, [&] {
    std::vector<Ids> prompts;
    for (const troupe::NamedValue& each : troupe::read_tensors(input)) {
      const auto ids = each.value.tensor().values<std::int64_t>();
      prompts.emplace_back(ids.begin(), ids.end());
    }
    const troupe::Runtime runtime(options);
    const troupe::Generator generator(runtime, folder);
    if (times_waits && prompts.at(0).size() < 4000)
      throw std::runtime_error("the prompt is too short");
    times_waits ? waits(generator, prompts[0]) : crowd(generator, prompts, tokens, compares);
    return true;
  });
}
