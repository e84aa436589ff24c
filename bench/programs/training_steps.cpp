// Trains one of the examples' networks on the batches in a folder, and prints the losses, the time
// of a step and the memory as JSON. bench/peers/torch_training.py does the same in PyTorch.

#include <fmt/ranges.h>

#include "bench/programs/timing.hpp"
#include "examples/common/program.hpp"
#include "examples/train_character_lstm/network.hpp"
#include "examples/train_embeddings/network.hpp"
#include "examples/train_fashion_mnist/network.hpp"

namespace {

struct Settings {
  std::string network;
  std::filesystem::path folder;
  std::int64_t size = 0;
  int threads = 1;
  std::size_t runs = 100;
  bool writes_weights = false;
};

/// The file of each input has a batch for each position along its first axis.
std::vector<troupe::Inputs> read_batches(const troupe::Graph& graph,
                                         const std::filesystem::path& folder) {
  std::vector<troupe::Inputs> batches;
  for (const troupe::Port& input : graph.inputs()) {
    const troupe::Tensor all = troupe::read_npy(folder / (input.name + ".npy"));
    batches.resize(all.shape()[0]);
    const std::size_t step = all.bytes().size() / batches.size();
    for (std::size_t index = 0; index < batches.size(); ++index) {
      batches[index].add(input.name, troupe::Tensor::wrap(all.dtype(), all.shape().slice(1),
                                                          &all.bytes()[index * step],
                                                          std::make_shared<troupe::Tensor>(all)));
    }
  }
  return batches;
}

bool measure(const Settings& settings) {
  const bool is_sparse = settings.network == "embeddings";
  troupe::Graph graph = is_sparse                   ? examples::click_network(settings.size)
                        : settings.network == "cnn" ? examples::fashion_network()
                                                    : examples::character_network(settings.size);
  const std::vector<troupe::Inputs> batches = read_batches(graph, settings.folder);
  const double before = bench::megabytes("VmRSS:");
  const troupe::Runtime runtime({.threads = settings.threads});
  const troupe::Trainer trainer(
      runtime, std::exchange(graph, troupe::Graph()),
      {.optimizer = is_sparse ? troupe::Optimizer(troupe::AdaGrad{}) : troupe::Adam{},
       .dropout = false});
  for (const auto& [name, value] :
       settings.writes_weights ? trainer.weights() : troupe::NamedValues()) {
    troupe::write_npy(settings.folder / (name + ".npy"), value.tensor());
  }
  std::vector<float> losses;
  std::vector<double> times;
  while (losses.size() < settings.runs) {
    times.push_back(
        1000 * bench::seconds_for([&] {
          losses.push_back(
              trainer.step(batches[losses.size() % batches.size()])["loss"].item<float>());
        }));
  }
  const double peak = bench::megabytes("VmHWM:");
  fmt::println(R"({{"p50_ms": {}, "peak_rss_mb": {}, "growth_mb": {}, "losses": {}}})",
               bench::median(times), peak, peak - before, losses);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Times the steps of training.");
  Settings settings;
  app.add_option("network", settings.network)
      ->required()
      ->check(CLI::IsMember({"cnn", "lstm", "embeddings"}));
  app.add_option("folder", settings.folder)->required();
  app.add_option("--size", settings.size, "Of the alphabet or the table");
  app.add_option("--threads", settings.threads);
  app.add_option("--runs", settings.runs)->check(CLI::PositiveNumber);
  app.add_flag("--write-weights", settings.writes_weights, "Put the first weights in the folder");
  return examples::run_program(app, argc, argv, [&] { return measure(settings); });
}
