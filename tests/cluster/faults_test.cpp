#include <catch2/catch_get_random_seed.hpp>
#include <csignal>
#include <random>

#include "tests/cluster/workers.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* no_namespaces = "this process may not make network namespaces";

/// It gives "y" only if it is stopped.
Graph endless_nap() { return graph_of(shared_op("Nap", {{"ms", "600000"}})); }

/// Gives the count of its calls, and where it ran.
Graph counter() {
  Graph graph;
  const Symbol x = graph.add(ops::Neg{}, graph.input("x", DType::float32, {1}));
  const Symbol count = graph.add(shared_op("Count"), x, graph.constant(number(0), "calls"));
  graph.output("count", graph.add(ops::Abs{}, count));
  graph.output("pid", graph.add(shared_op("Pid"), x));
  return graph;
}

Graph crasher(const std::string& when) {
  Graph graph;
  const Symbol x = graph.add(ops::Neg{}, graph.input("x", DType::float32, {1}));
  graph.output("y", graph.add(ops::Neg{}, graph.add(shared_op("Crash", {{"when", when}}), x)));
  return graph;
}

/// Those that no longer serve.
std::vector<WorkerProcess*> dead_among(Workers& workers) {
  std::vector<WorkerProcess*> dead;
  for (WorkerProcess& worker : workers) {
    try {
      runtime().compile(adder(1), {.workers = {worker.address()}});
    } catch (const Error&) {
      dead.push_back(&worker);
    }
  }
  return dead;
}

/// Breaks and mends workers at random, but leaves the model one that it is using.
class Saboteur {
 public:
  Saboteur(Workers& workers, const Model& model, bool can_cut, unsigned seed)
      : workers_(workers),
        model_(model),
        kinds_(can_cut ? 3 : 2),
        random_(seed),
        harms_(workers.size()) {}

  /// Now and then it strikes.
  void watch_request() {
    if (random_() % 350 != 0) return;
    const std::size_t victim = random_() % workers_.size();
    if (harms_[victim]) return mend(victim);
    if (std::ranges::count(harms_, std::optional<Harm>()) == 1)
      return mend((victim + 1) % workers_.size());
    wait_until([&] { return another_is_in_use(victim); });
    const auto harm = harms_[victim].emplace(static_cast<Harm>(strikes++ % kinds_));
    if (harm == Harm::killed) workers_[victim].kill();
    if (harm == Harm::frozen) workers_[victim].signal(SIGSTOP);
    if (harm == Harm::cut_off) Lan::cut_off(victim, true);
  }

  void mend(std::size_t victim) {
    const std::optional<Harm> harm = std::exchange(harms_[victim], std::nullopt);
    if (harm == Harm::killed) workers_[victim].restart();
    if (harm == Harm::frozen) workers_[victim].signal(SIGCONT);
    if (harm == Harm::cut_off) Lan::cut_off(victim, false);
  }

  unsigned strikes = 0;

 private:
  enum class Harm : std::uint8_t { killed, frozen, cut_off };

  bool another_is_in_use(std::size_t victim) const {
    const Strings used = workers_in_use(model_);
    for (std::size_t other = 0; other < workers_.size(); ++other) {
      if (other != victim && !harms_[other] &&
          std::ranges::count(used, workers_[other].address()) > 0)
        return true;
    }
    return false;
  }

  Workers& workers_;
  const Model& model_;
  const unsigned kinds_;
  std::mt19937 random_;
  std::vector<std::optional<Harm>> harms_;
};

}  // namespace

TEST_CASE("10,000 requests each give one right result while workers are killed, frozen and cut off",
          "[cluster]") {
  constexpr int request_count = 10'000;
  const bool replicate = GENERATE(false, true);
  const unsigned seed = Catch::getSeed();
  CAPTURE(replicate, seed);
  const std::unique_ptr<Lan> lan = Lan::make(4);
  if (!lan) WARN("no worker is cut off, since " << no_namespaces);
  Workers workers(lan.get(), 4, {"--patience=1"});
  const Runtime own = impatient_runtime(true);
  const Model model = own.compile(adder(8), workers.all(replicate));

  Saboteur saboteur(workers, model, lan != nullptr, seed);
  std::vector<int> right(request_count);
  Strings wrong;
  const Stream stream = model.stream({.max_in_flight = 32});
  for (int request = 0; request < request_count; ++request) {
    const auto x = static_cast<float>(request);
    const auto check = [&right, &wrong, request, x](const Result& result) {
      if (result.ok() && result.outputs()["y"] == added(8, x)) {
        ++right[request];
      } else {
        static std::mutex mutex;
        const std::scoped_lock lock(mutex);
        wrong.emplace_back(result.ok() ? "a wrong value" : result.error().what());
      }
    };
    stream.push({{"x", floats({x})}}).then(check);
    saboteur.watch_request();
  }
  stream.drain();
  CAPTURE(wrong);
  CHECK(wrong.empty());
  CHECK(std::ranges::count(right, 1) == request_count);
  CHECK(saboteur.strikes >= 3);

  for (std::size_t worker = 0; worker < workers.size(); ++worker) saboteur.mend(worker);
  wait_until([&] { return workers_in_use(model).size() == workers.size(); });
}

TEST_CASE("Workers that cannot reach each other are named, or worked around", "[cluster]") {
  const std::unique_ptr<Lan> lan = Lan::make(2);
  if (!lan) SKIP(no_namespaces);
  const Workers workers(lan.get(), 2, {"--patience=1"});
  const Runtime own = impatient_runtime(true);
  const Model model = own.compile(adder(4), workers.all());

  for (const std::size_t machine : {0, 1}) Lan::isolate(machine, true);
  CHECK(y_for(model, floats({1})) == added(4, 1));
  CHECK(workers_in_use(model) == Strings{workers[0].address()});
  CHECK_FAILS(
      own.compile(adder(4), workers.all()), no_worker,
      "worker " + workers[1].address() + ": worker " + workers[0].address() + " cannot reach it");

  Lan::isolate(1, false);
  wait_until([&] { return workers_in_use(model).size() == 2; });
  CHECK(y_for(model, floats({2})) == added(4, 2));
}

TEST_CASE("With no worker left, requests fail and name the addresses, until one is back",
          "[cluster]") {
  Workers workers(2);
  const Runtime own = impatient_runtime();
  const Model model =
      own.compile(adder(4), {.workers = workers.addresses(), .replicate = GENERATE(false, true)});
  const Warnings warnings;
  workers[0].kill();
  workers[1].signal(SIGSTOP);
  CHECK_FAILS(y_for(model, floats({1})), no_worker,
              "no worker is left\n  worker " + workers[0].address() + ": ");
  CHECK_FAILS(y_for(model, floats({1})), no_worker,
              "\n  worker " + workers[1].address() + ": it did not answer for 1 s");
  CHECK(model.placement().empty());
  CHECK_FALSE(warnings.take().empty());

  workers[0].restart();
  wait_until([&] { return !model.placement().empty(); });
  CHECK(y_for(model, floats({1})) == added(4, 1));
}

TEST_CASE("A model that crashes workers is stopped after the second", "[cluster]") {
  const bool replicate = GENERATE(false, true);
  const bool has_worked = GENERATE(false, true);
  CAPTURE(replicate, has_worked);
  Workers workers(4);
  const Warnings warnings;
  const Model model = runtime().compile(crasher("running"),
                                        {.workers = workers.addresses(), .replicate = replicate});
  if (has_worked) CHECK(y_for(model, floats({-1})) == floats({-1}));
  for (int attempt = 0; attempt < 3; ++attempt) {
    CHECK_FAILS(y_for(model, floats({1})), worker_lost, "seems to crash its workers");
  }
  const std::vector<WorkerProcess*> dead = dead_among(workers);
  REQUIRE(dead.size() == 2);
  if (!has_worked) return;

  // They may only have been restarted, so it gets another chance there.
  dead.front()->restart();
  wait_until([&] { return !model.placement().empty(); });
  CHECK(workers_in_use(model) == Strings{dead.front()->address()});
  CHECK(y_for(model, floats({-2})) == floats({-2}));
}

TEST_CASE("A model that crashes a worker as it loads is not offered to the rest", "[cluster]") {
  Workers workers(4);
  const CompileOptions options{.workers = workers.addresses(), .replicate = GENERATE(false, true)};
  CHECK_THROWS_AS(runtime().compile(crasher("loading"), options), Error);
  const std::size_t dead = dead_among(workers).size();
  CHECK((dead == 1 || dead == 2));
}

TEST_CASE("A pinned node does not move", "[cluster]") {
  Workers workers(2);
  const Model model = runtime().compile(
      adder(2), {.workers = workers.addresses(), .pins = {{"add1", workers[1].address()}}});
  workers[0].kill();
  CHECK(y_for(model, floats({1})) == added(2, 1));
  workers[0].restart();
  workers[1].kill();
  CHECK_FAILS(y_for(model, floats({1})), no_worker,
              "a node is pinned to worker " + workers[1].address());
}

TEST_CASE("A long kernel is not taken for a lost worker", "[cluster]") {
  const Workers workers(1, {"--patience=1"});
  const Runtime own = impatient_runtime();
  const Model model =
      own.compile(graph_of(shared_op("Nap", {{"ms", "2500"}})), {.workers = workers.addresses()});
  CHECK(y_for(model, floats({1})) == floats({1}));
  CHECK(workers[0].counters().requests == 1);
}

TEST_CASE("A tensor that takes long to send is not taken for silence", "[cluster]") {
  const std::unique_ptr<Lan> lan = Lan::make(1);
  if (!lan) SKIP(no_namespaces);
  const Workers workers(lan.get(), 1, {"--patience=1"});
  const Runtime own = impatient_runtime(true);
  const Model model = own.compile(graph_of(ops::Neg{}), {.workers = workers.addresses()});
  Lan::slow_down(0);
  const Warnings warnings;
  const Tensor large = random({1'500'000});
  CHECK(y_for(model, large) == times(large, -1));
  CHECK(warnings.take().empty());
}

TEST_CASE("An effect happens twice only if that is allowed", "[cluster]") {
  Workers workers(2);
  const Scratch folder;
  const CompileOptions options{.workers = workers.addresses(),
                               .replicate = GENERATE(false, true),
                               .replay_effects = GENERATE(false, true)};
  const Model model = runtime().compile(
      graph_of(shared_op("Note", {{"file", folder.write("log", "")}, {"ms", "600000"}})), options);
  CHECK(folder.read("log").empty());

  const Pending request = model.submit({{"x", floats({1})}});
  wait_until([&] { return folder.read("log") == "x"; });
  workers[0].kill();
  if (options.replay_effects) {
    wait_until([&] { return folder.read("log") == "xx"; });
    request.cancel();
  } else {
    CHECK_FAILS(request.wait(), worker_lost,
                "was not run again, because it may have had effects there");
    CHECK(folder.read("log") == "x");
  }
}

TEST_CASE("What follows an effect in a split is run again without it", "[cluster]") {
  Workers workers(2);
  const Scratch folder;
  Graph graph;
  const Symbol noted =
      graph.add(shared_op("Note", {{"file", folder.write("log", "")}, {"ms", "0"}}),
                graph.input("x", DType::float32, {1}));
  graph.output("y", graph.add(ops::Neg{}, noted));
  const Runtime own = impatient_runtime();
  const Model model = own.compile(graph, {.workers = workers.addresses()});
  REQUIRE(model.placement().at(0).worker == workers[0].address());
  REQUIRE(model.placement().at(1).worker == workers[1].address());
  workers[1].signal(SIGSTOP);
  CHECK(y_for(model, floats({1})) == floats({-1}));
  CHECK(folder.read("log") == "x");
}

TEST_CASE("A stream with state stays on its replica, and is told when that is lost", "[cluster]") {
  Workers workers(2);
  const Model model =
      runtime().compile(counter(), {.workers = workers.addresses(), .replicate = true});
  const std::array streams{model.stream(), model.stream()};
  const auto next = [&](std::size_t stream) { return streams[stream].push({{"x", floats({0})}}); };
  const std::array pids{next(0).wait()["pid"], next(1).wait()["pid"]};
  CHECK(pids[0] != pids[1]);
  std::vector<Pending> pushed;
  for (std::size_t request = 0; request < 40; ++request) pushed.push_back(next(request % 2));
  for (std::size_t request = 0; request < 40; ++request) {
    CHECK(pushed[request].wait()["count"] == number(2 + static_cast<std::int64_t>(request / 2)));
    CHECK(pushed[request].wait()["pid"] == pids[request % 2]);
  }

  WorkerProcess& victim = workers.with_pid(pids[0].item<std::int64_t>());
  victim.restart();
  CHECK_FAILS(next(0).wait(), state_lost, "starts afresh: worker " + victim.address());
  CHECK(next(1).wait()["count"] == number(22));
  wait_until([&] { return model.placement().size() == 2; });
  CHECK(next(0).wait()["count"] == number(1));
}

TEST_CASE("A split model's state outlives every worker but its own", "[cluster]") {
  Workers workers(3);
  const Model model = runtime().compile(counter(), {.workers = workers.addresses()});
  const auto count = [&] { return model.run({{"x", floats({0})}})["count"]; };
  CHECK(count() == number(1));
  const std::string keeper = model.placement().at(1).worker;
  REQUIRE(keeper == workers[1].address());
  workers[0].kill();
  workers[2].restart();
  CHECK(count() == number(2));
  CHECK(model.states()["calls"] == number(2));

  workers[1].kill();
  CHECK_FAILS(count(), state_lost, keeper);
  CHECK(count() == number(1));
}

TEST_CASE("A pipeline's streams each have their own state on a worker", "[cluster]") {
  const bool shares = GENERATE(false, true);
  const Workers workers(GENERATE(1, 3));
  const Pipeline pipeline(
      runtime(), {{"count", stages::Infer{.model = {counter(), {.workers = workers.addresses()}},
                                          .shares_state = shares}}});
  const Journal counts;
  const auto note = [counts](const Delivery& item) {
    counts.add(std::to_string(item.result.outputs()["count"].item<std::int64_t>()));
  };
  const std::array streams{pipeline.open("a", {.on_result = note}),
                           pipeline.open("b", {.on_result = note})};
  for (const std::size_t stream : {0, 0, 1, 0}) {
    streams[stream].push({{"x", floats({0})}});
    streams[stream].drain();
  }
  CHECK(counts.take() == (shares ? Strings{"1", "2", "3", "4"} : Strings{"1", "2", "1", "3"}));
}

TEST_CASE("A pipeline's streams each keep to a replica", "[cluster]") {
  const Workers workers(2);
  const Pipeline pipeline(
      runtime(),
      {{"count", stages::Infer{{counter(), {.workers = workers.addresses(), .replicate = true}}}}});
  const std::array<Journal, 2> counts;
  std::vector<PipelineStream> streams;
  for (const Journal& journal : counts) {
    const auto note = [journal](const Delivery& item) {
      journal.add(to_string(item.result.outputs()["count"]));
    };
    streams.push_back(pipeline.open(std::to_string(streams.size()), {.on_result = note}));
  }
  for (std::size_t item = 0; item < 6; ++item) streams[item % 2].push({{"x", floats({0})}});
  pipeline.close_and_wait();
  for (const Journal& journal : counts)
    CHECK(journal.take() == Strings{"int64[] {1}", "int64[] {2}", "int64[] {3}"});
}

TEST_CASE("Cancellation, deadlines and shutting down reach a kernel on a later worker",
          "[cluster]") {
  const Workers workers(2);
  Graph graph;
  const Symbol first =
      graph.add_node(ops::Neg{}, {graph.input("x", DType::float32, {1})}, {.name = "first"})
          .front();
  const Symbols slow = graph.cond(
      first, [&] { return graph.call(endless_nap(), {first}); }, [&] { return Symbols{first}; },
      "slow");
  graph.output("y", slow[0]);
  const Strings at = workers.addresses();
  auto own = std::make_unique<Runtime>();
  const Model model =
      own->compile(graph, {.workers = at, .pins = {{"first", at[0]}, {"slow", at[1]}}});
  const std::uint64_t before = workers[1].counters().requests;
  const auto start = [&] {
    const Pending request = model.submit({{"x", floats({1})}});
    wait_until([&] { return workers[1].counters().requests > before; });
    return request;
  };

  SECTION("cancelled") {
    const Pending request = start();
    request.cancel();
    CHECK_FAILS(request.wait(), cancelled, "");
  }
  SECTION("expired") {
    CHECK_FAILS(model.run({{"x", floats({1})}}, {100ms}), deadline_exceeded, "");
  }
  SECTION("shut down") {
    const Pending request = start();
    own.reset();
    CHECK_FAILS(request.wait(), shut_down, "");
    CHECK_FAILS(model.placement(), shut_down, "");
  }
  wait_until([&] { return workers[1].counters().running == 0; });
}

TEST_CASE("A request moves on when its worker's runtime is destroyed", "[cluster]") {
  const Workers others(1);
  auto hosting = std::make_unique<Runtime>();
  const Worker worker(*hosting, ":0");
  // Workers that are not measured are taken in their order.
  const Model model = runtime().compile(
      endless_nap(), {.workers = {worker.address(), others[0].address()}, .sample_timeout = {}});
  const Pending request = model.submit({{"x", floats({1})}});
  wait_until([&] { return worker.counters().running == 1; });
  hosting.reset();
  wait_until([&] { return others[0].counters().running == 1; });
  request.cancel();
  CHECK_FAILS(request.wait(), cancelled, "");
  CHECK_FAILS(worker.counters(), shut_down, "");
}

TEST_CASE("A deadline does not wait for a frozen worker", "[cluster]") {
  const Workers workers(1);
  const Runtime patient({.network = {.patience = 1h}});
  const Model model = patient.compile(graph_of(ops::Neg{}), {.workers = workers.addresses()});
  workers[0].signal(SIGSTOP);
  // Most of it is never sent, and the runtime must still shut down.
  CHECK_FAILS(model.run({{"x", random({4'000'000})}}, {50ms}), deadline_exceeded, "");
}

TEST_CASE("A worker that drains finishes what it has, and then leaves", "[cluster]") {
  Workers workers(2);
  const Scratch folder;
  const Graph graph =
      graph_of(shared_op("Note", {{"file", folder.write("log", "")}, {"ms", "300"}}));
  const Model model = runtime().compile(
      graph, {.workers = workers.addresses(), .replicate = GENERATE(false, true)});
  const Pending request = model.submit({{"x", floats({1})}});
  wait_until([&] { return folder.read("log") == "x"; });
  workers[0].signal(SIGTERM);
  CHECK(request.wait()["y"] == floats({1}));
  CHECK(workers[0].wait() == 0);
  CHECK(y_for(model, floats({2})) == floats({2}));
  CHECK(folder.read("log") == "xx");
}

}  // namespace troupe::test
