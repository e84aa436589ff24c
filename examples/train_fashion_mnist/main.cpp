// Trains a small convolutional network on Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland
// Vollgraf of Zalando Research.

#include <fmt/format.h>

#include <chrono>
#include <numeric>

#include "examples/common/program.hpp"
#include "examples/common/progress.hpp"
#include "examples/train_fashion_mnist/dataset.hpp"
#include "examples/train_fashion_mnist/network.hpp"

namespace {

constexpr std::size_t batch_size = 64;

struct Settings {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  std::filesystem::path save;
  std::filesystem::path checkpoint;
  std::int64_t epochs = 4;
  std::size_t examples = 60'000;
  std::vector<std::string> workers;
};

std::vector<std::size_t> in_order(std::size_t count) {
  std::vector<std::size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::span<const std::size_t> batch_at(std::span<const std::size_t> order, std::size_t first) {
  return order.subspan(first, std::min(batch_size, order.size() - first));
}

double accuracy(const troupe::Model& model, const examples::Dataset& test) {
  const std::vector<std::size_t> order = in_order(test.size());
  double right = 0;
  for (std::size_t first = 0; first < order.size(); first += batch_size) {
    const troupe::Inputs batch = test.batch(batch_at(order, first));
    const troupe::Tensor scores = model.run({{"images", batch["images"]}})[0];
    auto row = scores.values<float>().begin();
    for (const std::int64_t label : batch["labels"].values<std::int64_t>()) {
      if (std::max_element(row, row + 10) - row == label) ++right;
      row += 10;
    }
  }
  return right / static_cast<double>(test.size());
}

bool train(const Settings& settings) {
  const auto start = std::chrono::steady_clock::now();
  const examples::Dataset data(settings.data, "train");
  const examples::Dataset test(settings.data, "t10k");
  const troupe::Runtime runtime;
  const troupe::Trainer trainer(
      runtime, examples::fashion_network(),
      {.optimizer = troupe::Adam{0.002F}, .compile = {.workers = settings.workers}});
  if (exists(settings.checkpoint)) trainer.restore(settings.checkpoint);

  const std::size_t count = std::min(settings.examples, data.size());
  const auto steps = static_cast<std::int64_t>((count + batch_size - 1) / batch_size);
  for (std::int64_t epoch = 1 + trainer.steps() / steps; epoch <= settings.epochs; ++epoch) {
    std::vector<std::size_t> order = in_order(count);
    std::ranges::shuffle(order, std::mt19937(epoch));
    examples::Progress progress(fmt::format("epoch {}", epoch), steps);
    for (std::size_t first = 0; first < count; first += batch_size) {
      progress.advance(trainer.step(data.batch(batch_at(order, first)))["loss"].item<float>());
    }
    trainer.set_learning_rate(0.6F * trainer.learning_rate());
    if (!settings.checkpoint.empty()) trainer.save(settings.checkpoint);
    const double right = accuracy(runtime.compile(trainer.graph().extract({"scores"})), test);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << fmt::format("epoch {}: loss {:.3f}, test accuracy {:.2f}%, {:.0f} s\n", epoch,
                             progress.mean_loss(), 100 * right, time.count())
              << std::flush;
  }
  if (!settings.save.empty()) trainer.graph().extract({"scores"}).save(settings.save);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains a convolutional network to tell ten kinds of clothes apart.");
  Settings settings;
  app.add_option("--save", settings.save, "Write the model, from N x 1 x 28 x 28 in 0-1 to scores")
      ->type_name("FILE.onnx");
  app.add_option("--checkpoint", settings.checkpoint, "Go on from here, and save after each epoch")
      ->type_name("FILE");
  app.add_option("--epochs", settings.epochs)->check(CLI::Range(1, 1000))->capture_default_str();
  app.add_option("--examples", settings.examples, "Train on only the first so many")
      ->check(CLI::Range(1, 60'000));
  app.add_option("--data", settings.data)->type_name("FOLDER")->capture_default_str();
  app.add_option("--workers", settings.workers, "Share each batch among them")
      ->delimiter(',')
      ->type_name("HOST:PORT");
  return examples::run_program(app, argc, argv, [&] { return train(settings); });
}
