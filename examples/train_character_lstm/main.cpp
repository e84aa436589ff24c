// Trains an LSTM, written as a loop, to continue a text byte by byte.

#include <fmt/format.h>

#include <fstream>
#include <set>

#include "examples/common/program.hpp"
#include "examples/common/progress.hpp"
#include "examples/train_character_lstm/network.hpp"

namespace {

using troupe::DType;
using troupe::Tensor;

constexpr std::int64_t lanes = 16;
constexpr std::int64_t window = 64;

/// A text as numbers into its own alphabet.
struct Text {
  explicit Text(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    if (std::ssize(bytes) <= lanes * window) {
      throw std::runtime_error(fmt::format("{} gives {} bytes, but more than {} are needed",
                                           path.string(), bytes.size(), lanes * window));
    }
    const std::set<char> used(bytes.begin(), bytes.end());
    alphabet.assign(used.begin(), used.end());
    for (const char byte : bytes) numbers.push_back(alphabet.find(byte));
  }

  /// The text is cut into lanes, which are read side by side.
  std::int64_t lane_length() const { return (std::ssize(numbers) - 1) / lanes; }

  Tensor window_at(std::int64_t first) const {
    Tensor part = Tensor::uninitialized(DType::int64, {window, lanes});
    for (std::int64_t at = 0; std::int64_t& number : part.edit<std::int64_t>()) {
      number = numbers[at % lanes * lane_length() + first + at / lanes];
      ++at;
    }
    return part;
  }

  std::string alphabet;
  std::vector<std::uint8_t> numbers;
};

Tensor first_state(std::int64_t batch) {
  return Tensor::zeros(DType::float32, {batch, examples::lstm_width});
}

std::string sample(const troupe::Model& model, const Text& text, std::size_t length,
                   unsigned seed) {
  constexpr float temperature = 0.5F;
  std::mt19937 generator(seed);
  troupe::Outputs last{{"next h", first_state(1)}, {"next c", first_state(1)}};
  std::string written;
  for (std::int64_t next = text.numbers.front(); written.size() < length;) {
    written += text.alphabet[next];
    last = model.run({{"characters", Tensor::of<std::int64_t>({1, 1}, {next})},
                      {"h", last["next h"]},
                      {"c", last["next c"]}});
    const std::span<const float> scores = last["scores"].values<float>();
    const float best = std::ranges::max(scores);
    std::vector<float> odds;
    for (const float score : scores) odds.push_back(std::exp((score - best) / temperature));
    next = std::discrete_distribution(odds.begin(), odds.end())(generator);
  }
  return written;
}

bool train(const Text& text, int epochs, unsigned seed, const std::filesystem::path& save) {
  const troupe::Runtime runtime;
  const troupe::Trainer trainer(runtime, examples::character_network(std::ssize(text.alphabet)),
                                {.optimizer = troupe::Adam{0.01F}, .clip_gradient = 1});
  const std::int64_t steps = text.lane_length() / window;
  examples::Progress progress("training", epochs * steps);
  float loss = 0;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    // The state goes on from window to window, but the gradient does not.
    troupe::Outputs last{{"next h", first_state(lanes)}, {"next c", first_state(lanes)}};
    for (std::int64_t step = 0; step < steps; ++step) {
      last = trainer.step({{"characters", text.window_at(step * window)},
                           {"labels", text.window_at(step * window + 1)},
                           {"h", last["next h"]},
                           {"c", last["next c"]}});
      progress.advance(loss = last["loss"].item<float>());
    }
  }
  const troupe::Graph writer = trainer.graph().extract({"scores", "next h", "next c"});
  if (!save.empty()) writer.save(save);
  fmt::println("last loss {:.3f}\n{}", loss, sample(runtime.compile(writer), text, 400, seed));
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains an LSTM on a text, and has it write some more.");
  std::filesystem::path text = "/usr/share/common-licenses/GPL-3";
  std::filesystem::path save;
  int epochs = 20;
  unsigned seed = 1;
  app.add_option("text", text)->check(CLI::ExistingFile)->capture_default_str();
  app.add_option("--epochs", epochs)->check(CLI::Range(1, 100'000))->capture_default_str();
  app.add_option("--seed", seed, "For what it writes");
  app.add_option("--save", save, "Write the model")->type_name("FILE.onnx");
  return examples::run_program(app, argc, argv,
                               [&] { return train(Text(text), epochs, seed, save); });
}
