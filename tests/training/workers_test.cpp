#include <catch2/matchers/catch_matchers_string.hpp>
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

/// Takes the same steps on three workers and in one process. Returns the warnings.
Strings check_like_one_process(const Graph& graph, const std::vector<Inputs>& batches,
                               std::size_t busy_workers, TrainOptions options = options_for({})) {
  const Warnings warnings;
  const Workers workers(3);
  const Trainer alone(runtime(), graph, options);
  options.compile.workers = workers.addresses();
  const Trainer team(runtime(), graph, options);
  CHECK(team.workers().size() == busy_workers);
  for (const Inputs& batch : batches) {
    CAPTURE(team.steps());
    const Outputs actual = team.step(batch);
    for (const auto& [name, value] : alone.step(batch)) {
      CAPTURE(name);
      CHECK_THAT(actual[name], Near(value.tensor()));
    }
    check_same_weights(team.weights(), alone.weights(), 1e-5);
  }
  return warnings.take();
}

/// From "x", [?, 4], to three scores for each row.
Symbol linear_scores(Graph& graph) {
  return graph.add(ops::MatMul{}, graph.input("x", DType::float32, {dynamic, 4}),
                   graph.constant(random({4, 3}), "weight"));
}

/// Negative labels lie unevenly, and one batch has fewer rows than there are workers.
std::vector<Inputs> padded_batches() {
  std::vector<Inputs> batches;
  for (const Tensor& labels :
       {integers({0, 1, 2, 1, -1, -1, -1}), integers({-1, 2}), integers({1})}) {
    batches.push_back({{"x", random({labels.size(), 4})}, {"labels", labels}});
  }
  return batches;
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

TEST_CASE("Workers share a loss that is any function of sums over the batch",
          "[trainer][cluster]") {
  const std::string kind = GENERATE("padded", "sum", "root", "ratio", "by size", "with decay");
  CAPTURE(kind);
  Graph graph;
  const Symbol scores = linear_scores(graph);
  const Symbol labels = graph.input("labels", DType::int64, {dynamic});
  const Symbol padded = losses::cross_entropy(graph, scores, labels);
  const Symbol sum = graph.add(ops::ReduceSumSquare{false}, scores);
  const Symbol size = graph.add(ops::Cast{DType::float32}, graph.add(ops::Size{}, scores));
  const Symbol decay = graph.add(ops::ReduceL1{false}, graph.constant(random({5}), "other"));
  const std::map<std::string, Symbol> loss{{"padded", padded},
                                           {"sum", sum},
                                           {"root", graph.add(ops::ReduceL2{false}, scores)},
                                           {"ratio", graph.add(ops::Div{}, padded, sum)},
                                           {"by size", graph.add(ops::Div{}, sum, size)},
                                           {"with decay", graph.add(ops::Add{}, sum, decay)}};
  graph.output("loss", loss.at(kind));
  graph.output("labels' sum", graph.add(ops::ReduceSum{}, labels));
  graph.output("means", graph.add(ops::ReduceMean{}, scores, graph.constant(integers({0}))));
  graph.output("by class", graph.add(ops::Transpose{}, scores));
  CHECK(check_like_one_process(graph, padded_batches(), 3).empty());
}

TEST_CASE("Workers standardise with the statistics of the whole batch", "[trainer][cluster]") {
  const Layers layers{.batch_norm = true, .dropout = true};
  const Workers workers(3);
  const Trainer team(runtime(), classifier(layers), options_for(workers.addresses()));
  const Trainer alone(runtime(), classifier(layers), options_for({}));
  CHECK(team.workers().size() == 3);
  for (const std::int64_t rows : {7, 2, 16}) {
    const Inputs batch = batch_numbered(rows, layers, rows);
    CHECK_THAT(team.step(batch)["scores"], Near(alone.step(batch)["scores"]));
  }
  check_same_weights(team.weights(), alone.weights(), 1e-5);
}

TEST_CASE("Workers cut a time-major batch along its examples", "[trainer][cluster]") {
  const bool is_declared = GENERATE(false, true);
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, dynamic, 4});
  const Symbol weight = graph.constant(random({4, 4}), "weight");
  const Symbol ratio = graph.constant(Tensor::scalar(0.25F));
  const auto step = [&](const Symbols& now, const Symbols& state) {
    const Symbol kept =
        graph.add(ops::Dropout{}, graph.add(ops::MatMul{}, state[0], weight), ratio);
    const Symbol next = graph.add(ops::Tanh{}, graph.add(ops::Add{}, now[0], kept));
    return LoopValues{{next}, {next}};
  };
  const Symbol first = graph.add(ops::ConstantOfShape{}, graph.add(ops::Shape{.start = 1}, x));
  const Symbol states =
      graph.add(ops::Dropout{}, graph.foreach ({x}, {first}, step).outputs[0], ratio);
  const Symbol rows = graph.add(ops::Reshape{}, states, graph.constant(integers({-1, 4})));
  graph.output("loss", graph.add(ops::ReduceMean{false}, graph.add(ops::Mul{}, rows, rows)));
  graph.output("states", states);
  graph.output("rows", rows);
  TrainOptions options = options_for({});
  if (is_declared) options.batch_axes = {{"x", 1}};
  const std::vector<Inputs> batches{{{"x", random({5, 5, 4})}}, {{"x", random({3, 7, 4})}}};
  CHECK(check_like_one_process(graph, batches, 3, options).empty());

  options = {.compile = {.workers = {"127.0.0.1:1"}}, .batch_axes = {{"x", 2}}};
  CHECK_FAILS(Trainer(runtime(), graph, options), invalid_argument, "cannot share it along axis 2");
}

TEST_CASE("One worker takes a batch whose examples do not stay apart", "[trainer][cluster]") {
  const std::string kind = GENERATE("Softmax", "MatMul", "custom operator", "Slice");
  Graph graph;
  const Symbol scores = linear_scores(graph);
  const Symbol labels = graph.input("labels", DType::int64, {dynamic});
  const auto mix = [&] {
    if (kind == "Softmax") return graph.add(ops::Softmax{0}, scores);
    if (kind == "MatMul")
      return graph.add(ops::MatMul{}, scores, graph.add(ops::Transpose{}, scores));
    if (kind == "Slice") {
      // Only a batch of more than five shows it.
      return graph.add(ops::Slice{}, scores, graph.constant(integers({0})),
                       graph.constant(integers({5})));
    }
    const Symbol given = graph.add(ops::Cast{DType::float32}, labels);
    const Symbol opaque = graph.add(shared_op("Nap", {{"ms", "0"}}), given);
    return graph.add(ops::Mul{}, graph.add(ops::Transpose{}, scores), opaque);
  };
  graph.output("loss", graph.add(ops::ReduceSumSquare{false}, mix()));
  const Strings warnings = check_like_one_process(graph, padded_batches(), kind == "Slice" ? 3 : 1);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Catch::Matchers::ContainsSubstring(kind));
  CHECK_THAT(warnings[0], Catch::Matchers::ContainsSubstring("batch_axes"));
}

TEST_CASE("Workers share sparse features, and take whole what is declared so",
          "[trainer][cluster]") {
  const auto features = [](std::int64_t rows) {
    return SparseTensor::from_dense(Storage::csr, random({rows, 4}));
  };
  Graph graph;
  const Symbol x = graph.input("x", {DType::float32, Shape{dynamic, 4}, Value::Kind::csr});
  const Symbol scores = graph.add(ops::Dot{}, x, graph.constant(random({4, 3}), "weight"));
  const Symbol rivals = graph.input("rivals", DType::float32, {3, dynamic});
  graph.output("loss", graph.add(ops::ReduceL2{false}, graph.add(ops::MatMul{}, scores, rivals)));
  TrainOptions options = options_for({});
  options.batch_axes = {{"rivals", std::nullopt}};
  const std::vector<Inputs> batches{{{"x", features(5)}, {"rivals", random({3, 5})}}};
  CHECK(check_like_one_process(graph, batches, 3, options).empty());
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
