#include <csignal>
#include <thread>

#include "tests/cluster/workers.hpp"
#include "tests/training/models.hpp"

namespace troupe::test {
namespace {

constexpr Layers shareable{.dropout = true, .table = true};

TrainOptions options_for(const Strings& workers) {
  return {.optimizer = Sgd{0.05F, 0.9F}, .seed = 7, .compile = {.workers = workers}};
}

NamedValues weights_alone(std::int64_t steps) {
  const Trainer alone(runtime(), classifier(shareable), options_for({}));
  train_until(alone, steps, shareable);
  return alone.weights();
}

}  // namespace

TEST_CASE("Workers that share a batch equal one that has it all", "[trainer][cluster]") {
  const Workers workers(GENERATE(1, 2, 3));
  const Trainer team(runtime(), classifier(shareable), options_for(workers.addresses()));
  const Trainer alone(runtime(), classifier(shareable), options_for({}));
  CHECK(sorted(team.workers()) == sorted(workers.addresses()));
  for (const std::int64_t rows : {16, 7, 1, 2, 16, 5}) {
    CAPTURE(workers.size(), rows);
    const Inputs batch = batch_numbered(rows, shareable, rows);
    const Outputs actual = team.step(batch);
    for (const auto& [name, value] : alone.step(batch))
      CHECK_THAT(actual[name], Near(value.tensor()));
  }
  check_same_weights(team.weights(), alone.weights(), 1e-5);
}

TEST_CASE("Workers learn with BatchNormalization, and resume from a checkpoint",
          "[trainer][cluster]") {
  const Layers layers{.batch_norm = true};
  const Workers workers(2);
  const Scratch scratch;
  const Trainer team(runtime(), classifier(layers), options_for(workers.addresses()));
  train_until(team, 40, layers);
  team.save(scratch / "run");
  const std::vector<float> later = train_until(team, 45, layers);
  team.restore(scratch / "run");
  CHECK(train_until(team, 45, layers) == later);
  CHECK(runtime().compile(team.graph()).run(batch_numbered(999))["loss"].item<float>() < 0.1);
}

TEST_CASE("A step that fails on one worker is applied on none", "[trainer][cluster]") {
  const Workers workers(2);
  const Trainer team(runtime(), classifier(shareable), options_for(workers.addresses()));
  train_until(team, 2, shareable);
  Inputs bad = batch_numbered(0, shareable, 2);
  bad.begin()[1].value = integers({0, 7});
  CHECK_FAILS(team.step(bad), invalid_argument, "index 7");
  train_until(team, 5, shareable);
  check_same_weights(team.weights(), weights_alone(5), 1e-5);
}

TEST_CASE("Training carries on when workers die, freeze and come back", "[trainer][cluster]") {
  const Warnings warnings;
  Workers workers(3, {"--patience=1"});
  const Runtime client = impatient_runtime();
  const Trainer team(client, classifier(shareable), options_for(workers.addresses()));
  {
    const std::jthread killer([&] {
      while (team.steps() < 10) std::this_thread::yield();
      workers[0].kill();
    });
    train_until(team, 30, shareable);
  }
  workers[1].signal(SIGSTOP);
  train_until(team, 35, shareable);
  CHECK(team.workers() == Strings{workers[2].address()});
  workers[1].signal(SIGCONT);
  workers[0].restart();
  wait_until([&] { return team.workers().size() == 3; });
  train_until(team, 40, shareable);
  check_same_weights(team.weights(), weights_alone(40), 1e-4);

  for (WorkerProcess& worker : workers) worker.kill();
  CHECK_FAILS(team.step(batch_numbered(40, shareable)), no_worker, workers[2].address());
  check_same_weights(team.weights(), weights_alone(40), 1e-4);
}

TEST_CASE("Sparse tensors go to a worker and come back", "[sparse][cluster]") {
  const Workers workers(1);
  const Value matrix = SparseTensor::from_dense(Storage::csr, floats({2, 3}, {0, 0, 2, 0, 0, 5}));
  Graph graph;
  const Symbol x = graph.input("x", Type::of(matrix));
  graph.output("rows", graph.add(ops::Dot{true}, x, graph.constant(floats({2, 1}, {1, 10}))));
  graph.output("same", graph.add(ops::Identity{}, x));
  const Outputs out =
      runtime().compile(graph, {.workers = workers.addresses()}).run({{"x", matrix}});
  CHECK(out.value("rows").sparse().indices() == integers({2}));
  CHECK(out.value("rows").sparse().data() == floats({1, 1}, {52}));
  CHECK(out.value("same").sparse().indptr() == integers({0, 1, 2}));
}

}  // namespace troupe::test
