// Trains a large table of embeddings with sparse gradients, on clicks that it makes up.

#include <fmt/format.h>

#include <bit>
#include <chrono>

#include "examples/common/program.hpp"
#include "examples/common/progress.hpp"
#include "examples/train_embeddings/network.hpp"

namespace {

using troupe::DType;
using troupe::Tensor;

/// A few ids are common and most are rare, as with words or products. Each is secretly liked or
/// not, and there is a click if most of an example's ids are.
troupe::Inputs batch_numbered(std::int64_t number, std::int64_t size, std::int64_t rows) {
  std::mt19937 generator(number);
  std::uniform_real_distribution<double> exponent(0, 1);
  Tensor ids = Tensor::uninitialized(DType::int64, {size, examples::ids_per_example});
  Tensor clicks = Tensor::uninitialized(DType::float32, {size, 1});
  auto id = ids.edit<std::int64_t>().begin();
  for (float& click : clicks.edit<float>()) {
    int liked = 0;
    for (const auto end = id + examples::ids_per_example; id != end; ++id) {
      *id = static_cast<std::int64_t>(std::pow(rows, exponent(generator))) - 1;
      liked += std::popcount(static_cast<std::uint64_t>(*id)) % 2;
    }
    click = liked >= examples::ids_per_example / 2 ? 1 : 0;
  }
  return {{"ids", ids}, {"clicks", clicks}};
}

double accuracy(const troupe::Model& model, const troupe::Inputs& batch) {
  const Tensor logits = model.run({{"ids", batch["ids"]}})[0];
  double right = 0;
  for (auto click = batch["clicks"].values<float>().begin();
       const float logit : logits.values<float>()) {
    if ((logit > 0) == (*click++ > 0)) ++right;
  }
  return right / static_cast<double>(logits.size());
}

bool train(std::int64_t rows, std::int64_t steps, const std::vector<std::string>& workers) {
  const troupe::Runtime runtime;
  const troupe::Trainer trainer(
      runtime, examples::click_network(rows),
      {.optimizer = troupe::AdaGrad{0.05F}, .compile = {.workers = workers}});
  const auto start = std::chrono::steady_clock::now();
  examples::Progress progress("training", steps);
  while (trainer.steps() < steps) {
    progress.advance(
        trainer.step(batch_numbered(trainer.steps(), 512, rows))["loss"].item<float>());
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const double right = accuracy(runtime.compile(trainer.graph().extract({"logits"})),
                                batch_numbered(steps, 10'000, rows));
  fmt::println("{} steps on {} rows in {:.1f} s; accuracy {:.1f}% on new examples", steps, rows,
               time.count(), 100 * right);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains a table of embeddings, at a cost that does not grow with its size.");
  std::int64_t rows = 1'000'000;
  std::int64_t steps = 5000;
  std::vector<std::string> workers;
  app.add_option("--rows", rows)->check(CLI::Range(2, 1'000'000'000))->capture_default_str();
  app.add_option("--steps", steps)->check(CLI::Range(1, 1'000'000'000))->capture_default_str();
  app.add_option("--workers", workers, "Share each batch among them")
      ->delimiter(',')
      ->type_name("HOST:PORT");
  return examples::run_program(app, argc, argv, [&] { return train(rows, steps, workers); });
}
