#include <atomic>
#include <thread>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

/// Passes "x" on as "y", and shows it to `look`.
Graph watched(const auto& look) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, dynamic});
  graph.callback([look](const std::vector<Value>& inputs) { look(inputs[0].tensor()); }, {x});
  graph.output("y", graph.add(ops::Identity{}, x));
  return graph;
}

}  // namespace

TEST_CASE("Streams keep their states when a model is swapped", "[pipelines]") {
  const Pipeline pipeline(runtime(), {{"m", stages::Infer{.model = accumulator(),
                                                          .feedback = {{"sum", "state"}},
                                                          .batching = {.max_size = 4}}}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  stream.push(number(1));
  stream.drain();
  pipeline.swap_model("m", accumulator(100));
  stream.push(number(2));
  stream.drain();
  CHECK(journal.take() == Strings{"0: 1", "1: 201"});
}

TEST_CASE("Work in flight ends on the old model, which is then freed", "[pipelines]") {
  const Event gate;
  const Event reached;
  const Event freed;
  std::shared_ptr<void> token(nullptr, [freed](void* /*null*/) { freed.finish(); });
  const Pipeline pipeline(
      runtime(), {{"m", stages::Infer{watched([&, token = std::move(token)](const Tensor& /*x*/) {
                     reached.finish();
                     gate.wait();
                   })}}});
  const Pending before = pipeline.submit(number(1));
  reached.wait();
  pipeline.swap_model("m", scaler(5));
  CHECK(number_in(pipeline.submit(number(1)).wait(), "y") == 5);
  CHECK(freed.query() == Event::Status::initialized);
  gate.finish();
  CHECK(number_in(before.wait(), "y") == 1);
  freed.wait();
}

TEST_CASE("A new model warms up first, on samples or on zeros like the traffic", "[pipelines]") {
  const Pipeline pipeline(runtime(), {{"m", stages::Infer{scaler(1)}}});
  const Journal seen;
  const Graph next = watched([seen](const Tensor& x) { seen.add(to_string(x)); });
  pipeline.submit(row({1, 2, 3})).wait();
  pipeline.swap_model("m", next);
  CHECK(seen.take() == Strings{"float32[1, 3] {0, 0, 0}"});
  pipeline.swap_model("m", next, {number(4), number(5)});
  CHECK(seen.take() == Strings{"float32[1, 1] {4}", "float32[1, 1] {5}"});
}

TEST_CASE("A swap that fails changes nothing", "[pipelines]") {
  const Scratch folder;
  const Pipeline pipeline(runtime(),
                          {{"model", stages::Infer{scaler(2)}},
                           {"next", stages::Infer{.model = scaler(3), .fields = {{"x", "y"}}}}});
  CHECK_FAILS(pipeline.swap_model("modle", scaler(1)), invalid_argument, "did you mean \"model\"");
  CHECK_FAILS(pipeline.swap_model("model", folder.write("bad.onnx", "not a model")), invalid_model,
              "stage \"model\" keeps its model");
  CHECK_FAILS(pipeline.swap_model("model", accumulator()), invalid_argument,
              "stage \"next\": there is no field \"y\"");
  const Graph broken = watched([](const Tensor& /*x*/) { throw std::runtime_error("broken"); });
  CHECK_THROWS_AS(pipeline.swap_model("model", broken), Error);
  CHECK(through(pipeline, {1}) == Strings{"0: 6"});
}

TEST_CASE("Swaps under load lose no request", "[pipelines]") {
  const Pipeline pipeline(runtime(),
                          {{"m", stages::Infer{.model = scaler(1), .batching = {.max_size = 4}}}});
  std::atomic<int> wrong = 0;
  std::atomic<std::uint64_t> answered = 0;
  {
    std::vector<std::jthread> callers;
    for (int caller = 1; caller <= 4; ++caller) {
      callers.emplace_back([&, caller](const std::stop_token& stop) {
        for (int last = 0; !stop.stop_requested(); ++answered) {
          // Each model's factor is larger than the last one's.
          const int answer = number_in(pipeline.submit(number(caller)).wait(), "y");
          if (answer % caller != 0 || answer < std::exchange(last, answer)) ++wrong;
        }
      });
    }
    for (int factor = 2; factor <= 101; ++factor) {
      pipeline.swap_model("m", scaler(static_cast<float>(factor)));
    }
  }
  CHECK(wrong == 0);
  CHECK(counters_of(pipeline, "m").succeeded == answered);
  CHECK(number_in(pipeline.submit(number(1)).wait(), "y") == 101);
}

}  // namespace troupe::test
