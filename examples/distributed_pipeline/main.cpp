// A stream of frames through a network that is split over three processes. One of them is killed on
// the way and started again later, and every frame still gets its one result, in order.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "examples/common/program.hpp"
#include "examples/distributed_pipeline/local_workers.hpp"
#include "troupe/troupe.hpp"

namespace {

using namespace std::chrono_literals;
using troupe::Tensor;
namespace ops = troupe::ops;

constexpr std::int64_t channels = 32;
constexpr std::int64_t side = 48;

Tensor noise(const troupe::Shape& shape, float spread, std::size_t seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, spread);
  Tensor tensor = Tensor::uninitialized(troupe::DType::float32, shape);
  for (float& value : tensor.edit<float>()) value = normal(generator);
  return tensor;
}

Tensor frame_numbered(std::size_t number) { return noise({1, channels, side, side}, 1, number); }

/// Code does not travel, so the client and the workers each register it.
void register_operators() {
  troupe::register_operator("example.Center", [](Tensor values) {
    const std::span<float> all = values.edit<float>();
    const float mean = std::reduce(all.begin(), all.end()) / static_cast<float>(all.size());
    for (float& value : all) value -= mean;
    return values;
  });
}

/// Twelve convolutions with random weights, which stand for a real model.
troupe::Graph network() {
  troupe::Graph graph("features");
  troupe::Symbol x = graph.input("frame", troupe::DType::float32, {1, channels, side, side});
  x = graph.add(ops::Custom{"example.Center"}, x);
  for (std::size_t layer = 0; layer < 12; ++layer) {
    const troupe::Symbol filters = graph.constant(noise({channels, channels, 3, 3}, 0.08F, layer));
    x = graph.add(ops::Relu{}, graph.add(ops::Conv{}, x, filters));
  }
  graph.output("features", graph.add(ops::GlobalAveragePool{}, x));
  return graph;
}

bool are_close(const Tensor& actual, const Tensor& expected) {
  const float tolerance = 1e-4F * std::ranges::max(expected.values<float>());
  return std::ranges::equal(actual.values<float>(), expected.values<float>(),
                            [&](float a, float b) { return std::abs(a - b) <= tolerance; });
}

/// All that an application needs in order to be a worker.
[[noreturn]] void serve(const std::string& address) {
  const troupe::Runtime runtime({.threads = 1});
  const troupe::Worker worker(runtime, address);
  std::cout << worker.address() + '\n' << std::flush;
  for (;;) pause();
}

/// Prints where the model is, if that has changed.
void show_placement(const troupe::Model& model, std::string& shown) {
  std::string text;
  for (const troupe::ModelPart& part : model.placement()) {
    text += fmt::format("  {} has {} nodes\n", part.worker, part.nodes.size());
  }
  if (!text.empty() && std::exchange(shown, text) != text)
    std::cout << "placement:\n" + text << std::flush;
}

bool stream_frames(std::size_t count) {
  std::deque<examples::LocalWorker> workers(3);
  // The three share this machine, so fewer might be just as fast.
  troupe::CompileOptions options{.use_all_workers = true};
  for (const examples::LocalWorker& worker : workers) options.workers.push_back(worker.address());

  const troupe::Runtime runtime;
  const troupe::Model model = runtime.compile(network(), options);
  const troupe::Pipeline pipeline(runtime, {{"features", troupe::stages::Infer{model}}});

  // The same network in this process says what is right.
  const troupe::Model local = runtime.compile(model.graph());
  std::size_t delivered = 0;
  std::size_t right = 0;
  const auto check = [&](const troupe::Delivery& item) {
    const bool is_in_order = item.sequence == delivered++;
    const Tensor expected = local.run({{"frame", frame_numbered(item.sequence)}})[0];
    if (is_in_order && are_close(item.result.outputs()[0], expected)) ++right;
  };

  const troupe::PipelineStream camera = pipeline.open("camera", {.on_result = check});
  std::string shown;
  for (std::size_t number = 0; number < count; ++number) {
    camera.push({{"frame", frame_numbered(number)}});
    if (number == count / 3) {
      std::cout << fmt::format("frame {}: killing {}\n", number, workers[1].address());
      workers[1].kill();
    } else if (number == 2 * count / 3) {
      std::cout << fmt::format("frame {}: starting {} again\n", number, workers[1].address());
      workers[1].start();
    }
    show_placement(model, shown);
    std::this_thread::sleep_for(20ms);
  }
  pipeline.close_and_wait();
  fmt::println("{} frames, {} results, {} right and in order", count, delivered, right);
  return right == count && delivered == count;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Streams frames through a model on three workers, and kills one of them.");
  std::size_t frames = 240;
  std::string address;
  app.add_option("--frames", frames, "How many, at 50 a second")
      ->check(CLI::Range(3, 1'000'000))
      ->capture_default_str();
  app.add_option("--serve", address, "Be one of the workers")->type_name("HOST:PORT");
  return examples::run_program(app, argc, argv, [&] {
    register_operators();
    if (!address.empty()) serve(address);
    troupe::set_log_handler([](troupe::LogLevel level, std::string_view text) {
      if (level == troupe::LogLevel::warning) std::cerr << "warning: " + std::string(text) + '\n';
    });
    return stream_frames(frames);
  });
}
