// With real threads. Latches force the overlaps, so a fault shows as a hang and never as a fluke.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/logger.hpp>
#include <caf/scoped_actor.hpp>
#include <latch>
#include <thread>

#include "actors/scheduler/execution_unit.hpp"
#include "tests/actors/stepped.hpp"
#include "tests/support/programming.hpp"
#include "troupe/worker.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

class Task final : public actors::Job {
 public:
  explicit Task(std::function<void(actors::ExecutionUnit&)> body) : body_(std::move(body)) {
    cost = 1s;
  }
  void run(actors::ExecutionUnit& unit) noexcept override { body_(unit); }

 private:
  std::function<void(actors::ExecutionUnit&)> body_;
};

actors::ThreadPool& pool_of(const Runtime& runtime) {
  return RuntimeAccess::core(runtime)->cpu().threads;
}

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

}  // namespace

TEST_CASE("Heavy branches run side by side", "[threads]") {
  std::latch both_running(2);
  std::latch ended(2);
  std::array<std::thread::id, 2> ran_on;
  const auto branch = [&](std::size_t index) {
    return [&, index](actors::ExecutionUnit& /*unit*/) {
      ran_on.at(index) = std::this_thread::get_id();
      both_running.arrive_and_wait();
      ended.count_down();
    };
  };
  Task left(branch(0));
  Task right(branch(1));
  Task fork([&](actors::ExecutionUnit& unit) {
    unit.wake(left);
    unit.wake(right);
  });
  const Runtime runtime({.threads = 2});
  pool_of(runtime).post(fork);
  ended.wait();
  CHECK(ran_on[0] != ran_on[1]);
}

TEST_CASE("A long request makes way for another model's, but not for one of its own", "[threads]") {
  const bool is_other_model = GENERATE(true, false);
  constexpr int steps = 100;
  int done = 0;
  int done_before_second = -1;
  std::latch ended(2);
  std::optional<Task> first;
  Task second([&](actors::ExecutionUnit& /*unit*/) {
    done_before_second = done;
    ended.count_down();
  });
  first.emplace([&](actors::ExecutionUnit& unit) {
    if (done == 0) unit.pool().post(second);
    unit.note_time(1ms);
    ++done < steps ? unit.wake(*first) : ended.count_down();
  });
  first->account = actors::FairShares::open_account();
  second.account = is_other_model ? actors::FairShares::open_account() : first->account;
  const Runtime runtime({.threads = 1});
  pool_of(runtime).post(*first);
  ended.wait();
  // It may get a millisecond ahead.
  CHECK(done_before_second == (is_other_model ? 2 : steps));
}

TEST_CASE("Compute threads keep to the CPUs that they are given", "[threads]") {
  const int cpu = sched_getcpu();
  const Runtime runtime({.cpus = {cpu}});
  CHECK(runtime.threads() == 1);
  std::latch ended(1);
  std::pair<int, int> seen;
  Task look([&](actors::ExecutionUnit& /*unit*/) {
    seen = {CpuSet().count(), sched_getcpu()};
    ended.count_down();
  });
  pool_of(runtime).post(look);
  ended.wait();
  CHECK(seen == std::pair(1, cpu));
  CHECK_FAILS(Runtime({.cpus = {cpu, 8000}}), invalid_argument, "cannot run on CPU 8000");
  CHECK_FAILS(Runtime({.cpus = {-1}}), invalid_argument, "no CPU -1");
}

TEST_CASE("A parallel loop gets help when there is any, and finishes when there is none",
          "[threads]") {
  std::latch occupied(2);
  std::latch released(1);
  const auto occupy = [&](actors::ExecutionUnit& /*unit*/) {
    occupied.count_down();
    released.wait();
  };
  Task first(occupy);
  Task second(occupy);
  const Runtime runtime({.threads = 2});
  actors::ThreadPool& pool = pool_of(runtime);

  std::latch together(2);
  pool.parallel_for(2, [&](int /*task*/) { together.arrive_and_wait(); });

  pool.post(first);
  pool.post(second);
  occupied.wait();
  int sum = 0;
  pool.parallel_for(5, [&](int task) { sum += task; });
  released.count_down();
  CHECK(sum == 10);
}

TEST_CASE("A thread that is held up in a loop loses its other tasks to the rest", "[threads]") {
  constexpr int tasks = 12;
  const Runtime runtime({.threads = 3});
  const int slow = GENERATE(0, 4, 8);
  std::latch others(tasks - 1);
  std::array<int, tasks> calls{};
  pool_of(runtime).parallel_for(tasks, [&](int task) {
    ++calls[task];
    task == slow ? others.wait() : others.count_down();
  });
  CHECK(std::ranges::count(calls, 1) == tasks);
}

TEST_CASE("Loops that overlap run each task once, and each has its own failure", "[threads]") {
  const Runtime runtime({.threads = 4});
  std::atomic<int> faults = 0;
  on_threads(GENERATE(1, 3, 6), [&](int caller) {
    for (int turn = 0; turn < 500; ++turn) {
      std::vector<int> calls(2 + (turn + caller) % 11);
      int thrown = -1;
      try {
        pool_of(runtime).parallel_for(static_cast<int>(calls.size()), [&](int task) {
          if (++calls[task] == task && turn % 3 == 0)
            throw std::out_of_range(std::to_string(caller));
        });
      } catch (const std::out_of_range& error) {
        thrown = std::stoi(error.what());
      }
      if (thrown != (turn % 3 == 0 ? caller : -1) ||
          std::ranges::count(calls, 1) != std::ssize(calls))
        ++faults;
    }
  });
  CHECK(faults == 0);
}

TEST_CASE("A job that waits for a completion gives up its slot by itself", "[threads]") {
  actors::Completion second_ran;
  actors::Completion first_ended;
  Task second([&](actors::ExecutionUnit& /*unit*/) { second_ran.complete(); });
  Task first([&](actors::ExecutionUnit& unit) {
    unit.wake(second);
    if (second_ran.wait(std::chrono::steady_clock::now() + 60s)) first_ended.complete();
  });
  const Runtime runtime({.threads = 1});
  pool_of(runtime).post(first);
  CHECK(first_ended.wait(std::chrono::steady_clock::now() + 60s));
}

TEST_CASE("No more threads compute at once than there are slots", "[threads]") {
  const Runtime runtime({.threads = 2});
  std::atomic<int> computing = 0;
  std::atomic<bool> exceeded = false;
  on_threads(6, [&](int /*index*/) {
    for (int round = 0; round < 200; ++round) {
      actors::Completion done;
      Task task([&](actors::ExecutionUnit& /*unit*/) {
        if (++computing > 2) exceeded = true;
        std::this_thread::yield();
        --computing;
        done.complete();
      });
      pool_of(runtime).work_on(task, done);
      done.wait();
    }
  });
  CHECK_FALSE(exceeded);
}

TEST_CASE("Many threads may run, submit, cancel and stream at once", "[threads]") {
  const Runtime runtime({.threads = GENERATE(1, 4)});
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, 128});
  const auto branch = [&] {
    return graph.add(ops::Tanh{}, graph.add(ops::MatMul{}, x, graph.constant(random({128, 300}))));
  };
  graph.output("y", graph.add(ops::Mul{}, branch(), branch()));
  const Model model = runtime.compile(graph);
  const std::vector inputs{random({1, 128}), random({30, 128}), random({200, 128})};
  const std::vector expected{model.run({{"x", inputs[0]}})[0], model.run({{"x", inputs[1]}})[0],
                             model.run({{"x", inputs[2]}})[0]};

  std::atomic<int> right = 0;
  const Stream stream = model.stream({.max_in_flight = 2});
  on_threads(6, [&](int thread) {
    for (int round = 0; round < 60; ++round) {
      const int size = (thread + round) % 3;
      const Inputs given{{"x", inputs[size]}};
      const auto check = [&, size](const Result& result) {
        right += !result.ok() || result.outputs()[0] == expected[size] ? 1 : 0;
      };
      check(Result(model.run(given)));
      stream.push(given).then(check);
      stream.push(given, {.deadline = 100us}).then(check);
      const Pending doomed = model.submit(given);
      doomed.cancel();
      doomed.wait_for(1h);
      doomed.then(check);
    }
  });
  stream.drain();
  CHECK(right == 6 * 60 * 4);
}

TEST_CASE("With one thread, a callback may run and wait for further requests", "[threads]") {
  const Runtime runtime({.threads = 1});
  const Model model = runtime.compile(lookup_graph());
  std::latch ended(50);
  std::atomic<int> total = 0;
  for (int request = 0; request < 50; ++request) {
    model.submit(id(0)).then([&](const Result& /*result*/) {
      total += static_cast<int>(model.run(id(1))[0].item<float>() +
                                model.submit(id(2)).wait()[0].item<float>());
      ended.count_down();
    });
  }
  ended.wait();
  CHECK(total == 50 * 30);
}

TEST_CASE("A runtime may be destroyed while other threads use its models", "[threads]") {
  for (int round = 0; round < 30; ++round) {
    auto runtime = std::make_unique<Runtime>(RuntimeOptions{.threads = 2});
    const Model model = runtime->compile(lookup_graph());
    std::atomic<int> unended = 0;
    std::latch busy(3);
    on_threads(4, [&](int thread) {
      if (thread == 3) {
        busy.wait();
        runtime.reset();
        return;
      }
      busy.count_down();
      try {
        while (true) {
          ++unended;
          model.submit(id(1), {.deadline = 1h}).then([&](const Result& /*result*/) { --unended; });
          model.run(id(2));
        }
      } catch (const Error& error) {
        if (error.code() != ErrorCode::shut_down) ++unended;
      }
    });
    REQUIRE(unended == 0);
  }
}

TEST_CASE("A runtime may be destroyed from one of its own callbacks", "[threads]") {
  auto runtime = std::make_unique<Runtime>(RuntimeOptions{.threads = 1});
  const Model model = runtime->compile(lookup_graph());
  std::latch attached(1);
  Task hold([&](actors::ExecutionUnit& /*unit*/) { attached.wait(); });
  pool_of(*runtime).post(hold);
  model.submit(id(1)).then([&](const Result& /*result*/) { runtime.reset(); });
  const Pending later = model.submit(id(1));
  attached.count_down();
  CHECK_FAILS(later.wait(), shut_down, "shut down");
}

TEST_CASE("Runtimes live beside each other and the application's own CAF system", "[threads]") {
  caf::actor_system_config config;
  // ThreadSanitizer can see the lock of this one's queue.
  config.set("scheduler.policy", caf::atom("sharing"));
  caf::actor_system system(config);
  const caf::logger* const logger = caf::logger::current_logger();
  auto first = std::make_unique<Runtime>();
  const Runtime second;
  const Model model = second.compile(lookup_graph());
  CHECK(first->compile(lookup_graph()).run(id(1), {.deadline = 1h})[0] == floats({10}));
  std::thread([&] { first.reset(); }).join();
  CHECK(caf::logger::current_logger() == logger);

  // With no argument to pass on, CAF would dereference a null pointer.
  const caf::actor server = system.spawn(
      [](caf::event_based_actor* /*self*/, const Model* served) -> caf::behavior {
        return {[served](std::int64_t value) { return served->run(id(value))[0].item<float>(); }};
      },
      &model);
  float answer = 0;
  caf::scoped_actor(system)
      ->request(server, caf::infinite, std::int64_t{2})
      .receive([&](float value) { answer = value; }, [](const caf::error& /*error*/) {});
  CHECK(answer == 20);
}

TEST_CASE("A module that cannot be made is an error, though the timer already runs", "[threads]") {
  const auto configure = [](caf::actor_system_config& config) {
    config.module_factories.emplace_back(
        [](caf::actor_system& /*system*/) -> caf::actor_system::module* {
          throw std::runtime_error("no more threads");
        });
  };
  CHECK_THROWS_AS(actors::PrivateSystem(actors::Drive::threads, configure), std::runtime_error);
}

TEST_CASE("Side values that wait for their chain are still made side by side", "[threads]") {
  std::barrier pair(2);
  const ops::Custom meet = custom({.forward = [&](ForwardCall& call) {
    pair.arrive_and_wait();
    call.output().assign(call.argument());
  }});
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  Symbol sum = graph.add(ops::Neg{}, x);
  // The last two meet. They are among those that are held back.
  for (int layer = 0; layer < 20; ++layer) {
    const Symbol side = layer < 18 ? graph.add(ops::Abs{}, x) : graph.add(meet, x);
    sum = graph.add(ops::Add{}, sum, side);
  }
  graph.output("y", sum);
  const Runtime own({.threads = 2});
  CHECK(y_for(own.compile(graph, {.optimize = false}), floats({1})) == floats({19}));
}

TEST_CASE("In the child of a fork, what needs the parent's runtime fails at once", "[threads]") {
  Graph learner;
  learner.output("loss", learner.add(ops::Neg{}, learner.constant(floats({1}), "weight")));
  const Event gate;
  struct Handles {
    const Graph& learner;
    const Event& gate;
    Runtime runtime{{.threads = 2}};
    Model model = runtime.compile(graph_of(held_until(gate)));
    Stream stream = model.stream({.max_in_flight = 1});
    Pending unfinished = stream.push({{"x", floats({1})}});
    Event ending = unfinished.event();
    Array array = runtime.array(floats({1}));
    Trainer trainer{runtime, learner};
    Pipeline pipeline{runtime, {{"same", stages::Map{[](const Item& item) { return item; }}}}};
    PipelineStream flow = pipeline.open("key");
    Worker worker{runtime, "127.0.0.1:0"};
    Model remote = runtime.compile(lookup_graph(), {.workers = {worker.address()}});
  };
  auto handles = std::make_unique<Handles>(learner, gate);
  const Inputs x{{"x", floats({2})}};
  const std::vector<std::function<void(Handles&)>> calls{
      [&](Handles& old) { old.model.run(x); },
      [&](Handles& old) { old.model.submit(x).wait(); },
      [&](Handles& old) { old.stream.push(x).wait(); },
      [](Handles& old) { old.stream.drain(); },
      [](Handles& old) { old.unfinished.wait(); },
      [](Handles& old) { old.ending.wait(); },
      [](Handles& old) { old.runtime.compile(lookup_graph()); },
      [](Handles& old) { old.runtime.wait_all(); },
      [](Handles& old) { (old.array + old.array).read(); },
      [](Handles& old) { old.trainer.step({}); },
      [&](Handles& old) { old.pipeline.submit(x).wait(); },
      [&](Handles& old) { old.flow.push(x); },
      [](Handles& old) { old.pipeline.close_and_wait(); },
      [](Handles& old) { old.worker.counters(); },
      [](Handles& old) { old.remote.run(id(1)); },
  };
  const auto fails_by_name = [&](const auto& call) {
    try {
      call(*handles);
    } catch (const Error& error) {
      return Is(ErrorCode::shut_down, "fork").match(error);
    }
    return false;
  };

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const auto passed = std::ranges::find_if_not(calls, fails_by_name) - calls.begin();
    handles.reset();
#ifndef _GLIBCXX_TSAN  // ThreadSanitizer lets no such child start a thread.
    if (const Runtime own; own.compile(lookup_graph()).submit(id(2)).wait()[0] != floats({20}))
      _exit(100);
#endif
    _exit(static_cast<int>(passed));
  }
  int status = 0;
  waitpid(child, &status, 0);
  gate.finish();
  REQUIRE(WIFEXITED(status));
  CHECK(WEXITSTATUS(status) == std::ssize(calls));
  CHECK(handles->unfinished.wait()["y"] == floats({1}));
  CHECK(handles->remote.run(id(1))["rows"] == floats({10}));
}

}  // namespace troupe::test
