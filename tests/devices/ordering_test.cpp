// What the actors ask of a GPU, and when.

#include "actors/model/runtime_core.hpp"
#include "actors/nodes/recorded/replay_cache.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

using actors::ReplayCache;
constexpr CompileOptions as_written{.device = cuda, .optimize = false};

struct SteppedGpu : Simulated {
  explicit SteppedGpu(std::size_t memory = 1 << 30)
      : Simulated(0, actors::Drive::stepped, memory) {}

  void settle() const { RuntimeAccess::core(runtime)->settle(); }
  /// Runs the actors until they all wait for the device, which does nothing.
  void run_actors() const {
    while (RuntimeAccess::core(runtime)->cpu().threads.step()) {
    }
  }
  Outputs run(const Model& model, Inputs inputs) const {
    const Pending pending = model.submit(std::move(inputs));
    settle();
    return pending.wait();
  }
};

Symbol chain(Graph& graph, Symbol x, int length) {
  for (; length > 0; --length) x = graph.add(ops::Softmax{}, x);
  return x;
}

Graph chains(int count, int length) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  for (int index = 0; index < count; ++index) {
    graph.output(std::to_string(index), chain(graph, x, length));
  }
  return graph;
}

Inputs vector_of(std::int64_t length) { return {{"x", random({length})}}; }

}  // namespace

TEST_CASE("No actor waits for a GPU between nodes", "[devices]") {
  const SteppedGpu gpu;
  const Pending pending = gpu.runtime.compile(chains(1, 20), as_written).submit(vector_of(4));
  gpu.run_actors();
  CHECK(gpu.device->counts().kernels == 20);
  CHECK(gpu.device->counts().transfers == 2);
  CHECK(gpu.device->busy_streams() == 1);
  CHECK_FALSE(pending.done());
  gpu.settle();
  CHECK_THAT(pending.wait()[0], Near(floats({0.25, 0.25, 0.25, 0.25})));
}

TEST_CASE("Branches and requests go on separate streams", "[devices]") {
  const SteppedGpu gpu;
  const Model model = gpu.runtime.compile(chains(3, 4), as_written);
  const Pending first = model.submit(vector_of(4));
  gpu.run_actors();
  const std::size_t for_one_request = gpu.device->busy_streams();
  // Another may be waiting to free the input.
  CHECK((for_one_request == 3 || for_one_request == 4));
  const Pending second = model.submit(vector_of(4));
  gpu.run_actors();
  CHECK(gpu.device->busy_streams() == for_one_request + 3);
  gpu.settle();
  CHECK((first.done() && second.done()));
}

TEST_CASE("A chain reuses a GPU's memory before the GPU has started on it", "[devices]") {
  const SteppedGpu gpu;
  gpu.run(gpu.runtime.compile(chains(1, 50), as_written), vector_of(1000));
  CHECK(gpu.device->counts().peak_bytes == 2 * sizeof(float) * 1000);
  CHECK(gpu.device->counts().bytes_in_use == 0);
}

TEST_CASE("A region is recorded once its shapes have repeated, and then is one launch",
          "[devices]") {
  const SteppedGpu gpu;
  const Model model = gpu.runtime.compile(chains(1, 5), {.device = cuda});
  for (int run = 1; run < ReplayCache::usual_sightings; ++run) gpu.run(model, vector_of(4));
  CHECK(gpu.device->counts().recordings == 0);
  const std::size_t kernels = gpu.device->counts().kernels;
  for (int run = 0; run < 10; ++run) gpu.run(model, vector_of(4));
  CHECK(gpu.device->counts().recordings == 1);
  CHECK(gpu.device->counts().launches == 10);
  CHECK(gpu.device->counts().kernels == kernels);
}

TEST_CASE("Shapes that do not repeat are not recorded, and recordings have a cap", "[devices]") {
  const SteppedGpu gpu;
  const Model model = gpu.runtime.compile(chains(1, 5), {.device = cuda});
  for (std::int64_t length = 1; length <= 60; ++length) gpu.run(model, vector_of(length));
  CHECK(gpu.device->counts().recordings == 0);
  for (std::int64_t length = 101; length <= 140; ++length) {
    for (int run = 0; run < ReplayCache::usual_sightings; ++run) gpu.run(model, vector_of(length));
  }
  CHECK(gpu.device->counts().recordings == 40);
  CHECK(gpu.device->counts().live_recordings == ReplayCache::most_kinds);
}

TEST_CASE("Recordings take at most a quarter of a GPU's memory", "[devices]") {
  constexpr std::size_t memory = 1 << 20;
  const SteppedGpu gpu(memory);
  const Model model = gpu.runtime.compile(chains(1, 5), {.device = cuda});
  for (const std::int64_t length : {8000, 9000, 10000, 11000, 40000}) {
    for (int run = 0; run < 3 * ReplayCache::usual_sightings; ++run) {
      CHECK(gpu.run(model, vector_of(length))[0].size() == length);
      CHECK(gpu.device->counts().bytes_in_use <= memory / 4);
    }
  }
  CHECK(gpu.device->counts().recordings == 4);
}

TEST_CASE("A loop on a GPU comes back to the host only between stints", "[devices]") {
  const SteppedGpu gpu;
  Graph graph;
  const Symbol one = graph.constant(Tensor::scalar(1.0F));
  const Symbol limit = graph.input("limit", DType::float32, {});
  const LoopValues last = graph.while_loop(
      {one}, [&](const Symbols& now) { return graph.add(ops::Less{}, now[0], limit); },
      [&](const Symbols& now) {
        return LoopValues{.states = {graph.add(ops::Add{}, now[0], one)}};
      },
      {.max_iterations = endless});
  graph.output("count", last.states[0]);
  const Model model = gpu.runtime.compile(graph, {.device = cuda});
  CHECK(gpu.run(model, {{"limit", Tensor::scalar(1000.0F)}})[0] == Tensor::scalar(1000.0F));
  CHECK(gpu.device->counts().recordings == 1);
  CHECK(gpu.device->counts().kernels == 1);
  // The simulation's stints have 20 iterations on average.
  CHECK(gpu.device->counts().launches < 100);
}

TEST_CASE("A lost GPU fails what is in flight, and the CPU goes on", "[devices]") {
  const SteppedGpu gpu;
  const Model model =
      gpu.runtime.compile(chains(2, 5), {.device = cuda, .optimize = GENERATE(true, false)});
  for (int run = GENERATE(0, 4); run > 0; --run) gpu.run(model, vector_of(4));
  const Pending in_flight = model.submit(vector_of(4));
  gpu.run_actors();
  gpu.device->lost = true;
  gpu.settle();
  CHECK_FAILS(in_flight.wait(), device_lost, "device is lost");
  CHECK_FAILS(gpu.run(model, vector_of(4)), device_lost, "device is lost");
  CHECK(gpu.run(gpu.runtime.compile(model.graph()), vector_of(4)).size() == 2);
}

TEST_CASE("A runtime can end with work on a GPU, and its tensors outlast it", "[devices]") {
  std::optional<Pending> pending;
  Tensor kept;
  std::shared_ptr<Simulation> device;
  {
    const SteppedGpu gpu;
    device = gpu.device;
    const Model model =
        gpu.runtime.compile(chains(1, 5), {.device = cuda, .outputs_stay_on_device = true});
    kept = gpu.run(model, vector_of(4))[0];
    pending = model.submit(vector_of(4));
    gpu.run_actors();
  }
  CHECK_FAILS(pending->wait(), shut_down, "");
  CHECK(device->counts().bytes_in_use == 4 * sizeof(float));
  kept = {};
  CHECK(device->counts().bytes_in_use == 0);
}

}  // namespace troupe::test
