// What a device's actor owns, and how CPU devices keep apart.

#include <sched.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "actors/devices/device_actor.hpp"
#include "actors/model/runtime_core.hpp"
#include "actors/scheduler/supervisor.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

constexpr Device second_cpu{Device::Kind::cpu, 1};

/// Where some code has run.
class Whereabouts {
 public:
  void note() {
    const std::scoped_lock lock(mutex_);
    threads.insert(gettid());
    cores.insert(sched_getcpu());
  }

  /// An operator that notes it, and gives its argument once `gate` has ended.
  ops::Custom op(const Event& reached, const Event& gate) {
    return custom({.forward = [this, reached, gate](ForwardCall& call) {
      note();
      if (reached.query() != Event::Status::succeeded) reached.finish();
      gate.wait();
      call.output().assign(call.argument());
    }});
  }

  std::set<int> threads;
  std::set<int> cores;

 private:
  std::mutex mutex_;
};

bool overlap(const std::set<int>& some, const std::set<int>& others) {
  return std::ranges::any_of(some, [&](int each) { return others.contains(each); });
}

Event ended() {
  const Event event;
  event.finish();
  return event;
}

}  // namespace

TEST_CASE("A device actor's exit ends its models' requests and then its threads", "[devices]") {
  Whereabouts seen;
  const Event reached;
  const Event gate;
  const Runtime runtime({.cpu_devices = {{.threads = 1}}});
  const Model model = runtime.compile(graph_of(seen.op(reached, gate)), {.device = second_cpu});
  const Pending running = model.submit({{"x", floats({1})}});
  reached.wait();
  const auto is_alive = [&](int thread) {
    return std::filesystem::exists("/proc/self/task/" + std::to_string(thread));
  };

  const auto device = RuntimeAccess::core(runtime)->device(second_cpu);
  actors::stop_device(*device);
  REQUIRE(eventually([&] { return device->gate.is_closed(); }));
  CHECK_FAILS(y_for(model, floats({1})), shut_down, "");
  CHECK_FAILS(runtime.compile(graph_of(ops::Neg{}), {.device = second_cpu}), shut_down, "");
  CHECK(std::ranges::all_of(seen.threads, is_alive));

  gate.finish();
  CHECK_FAILS(running.wait(), shut_down, "");
  CHECK(eventually([&] { return std::ranges::none_of(seen.threads, is_alive); }));
  CHECK(y_for(runtime.compile(graph_of(ops::Neg{})), floats({1})) == floats({-1}));
}

TEST_CASE("Two CPU devices share no thread and no core", "[devices]") {
  std::array<Whereabouts, 2> seen;
  const Runtime runtime({.cpu_devices = {{.threads = 1}}});
  const Model first = runtime.compile(graph_of(seen[0].op(ended(), ended())));
  const Model second =
      runtime.compile(graph_of(seen[1].op(ended(), ended())), {.device = second_cpu});
  for (int round = 0; round < 100; ++round) {
    const Pending pending = (round % 2 == 0 ? first : second).submit({{"x", floats({1})}});
    CHECK(y_for(round % 2 == 0 ? second : first, floats({2})) == floats({2}));
    pending.wait();
  }

  CHECK_FALSE(overlap(seen[0].threads, seen[1].threads));
  if (CpuSet().count() > 1) CHECK_FALSE(overlap(seen[0].cores, seen[1].cores));
  CHECK(second.device() == second_cpu);
  CHECK(second.actors().front().device == second_cpu);
  CHECK(runtime.counters(second_cpu).requests_succeeded == 100);
  CHECK(runtime.counters().requests_succeeded == 200);
}

TEST_CASE("Each CPU device has its own limit of memory", "[devices]") {
  const Runtime runtime({.cpu_devices = {{.memory_limit = 1 << 20}}});
  const Tensor large = Tensor::zeros(DType::float32, {1 << 20});
  const Graph graph = graph_of(ops::Neg{});
  CHECK_FAILS(y_for(runtime.compile(graph, {.device = second_cpu}), large), out_of_memory, "");
  const Tensor kept = y_for(runtime.compile(graph), large);
  CHECK(runtime.counters(Device()).memory_in_use >= 4 << 20);
  CHECK(runtime.counters(second_cpu).peak_memory <= 1 << 20);
}

TEST_CASE("CPU devices share one memory, which arrays call cpu", "[devices]") {
  const Runtime runtime({.cpu_devices = {{}}});
  CHECK(runtime.transfer(floats({1}), second_cpu).device() == Device());
  CHECK_FAILS(runtime.array(floats({1}), second_cpu), no_device, "only for models and stages");
}

TEST_CASE("A CPU device that the runtime lacks is refused by name", "[devices]") {
  CHECK(Device::parse("cpu:1") == second_cpu);
  CHECK(Device::parse("cpu:0") == Device());
  CHECK(to_string(second_cpu) == "cpu:1");
  CHECK_FAILS(Device::parse(GENERATE("cpu:", "cpu:-1", "cpu:1x", "cpus", "cpu:99999999999")),
              invalid_argument, "expected cpu, cpu:N");
  CHECK_FAILS(runtime().compile(graph_of(ops::Neg{}), {.device = second_cpu}), no_device,
              "cpu_devices adds");
  CHECK_FAILS(Runtime({.cpu_devices = {{.threads = -1}}}), invalid_argument, "threads is -1");
}

TEST_CASE("A lost GPU's actor stops all of its models, and frees their memory", "[devices]") {
  const Simulated gpu(0, actors::Drive::stepped);
  actors::RuntimeCore& core = *RuntimeAccess::core(gpu.runtime);
  const Model struck = gpu.runtime.compile(graph_of(ops::Softmax{}), {.device = cuda});
  const Model bystander = gpu.runtime.compile(graph_of(ops::Neg{}), {.device = cuda});
  const Pending in_flight = struck.submit({{"x", floats({1, 2})}});
  while (core.cpu().threads.step()) {
  }
  CHECK(gpu.runtime.counters(cuda).peak_memory > 0);

  gpu.device->lost = true;
  core.settle();
  CHECK_FAILS(in_flight.wait(), device_lost, "device is lost");
  // It is refused without a job, and so without a call to the device.
  const Pending later = bystander.submit({{"x", floats({1})}});
  REQUIRE(later.done());
  CHECK_FAILS(later.wait(), device_lost, "device is lost");
  CHECK_FAILS(gpu.runtime.transfer(floats({1}), cuda), device_lost, "device is lost");

  core.control.advance(1s);
  core.settle();
  CHECK(gpu.runtime.counters(cuda).memory_in_use == 0);
  CHECK(gpu.runtime.counters(cuda).requests_failed == 2);
  CHECK_FALSE(actors::actor_of(core.device(cuda)->actor));
}

}  // namespace troupe::test
