#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

using Sizes = std::map<std::size_t, std::uint64_t>;

/// Submits them all before anything runs, and gives what became of each.
Strings submit_all(const Stepped& stepped, const Pipeline& pipeline,
                   const std::vector<Item>& items) {
  std::vector<Pending> replies;
  for (const Item& item : items) replies.push_back(pipeline.submit(item));
  stepped.settle();
  Strings results;
  for (const Pending& reply : replies) {
    reply.then([&](const Result& result) { results.push_back(shown(result)); });
  }
  return results;
}

/// Gives "x" back as "y", and each row's sum.
Graph with_sums() {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, dynamic});
  graph.output("y", graph.add(ops::Identity{}, x));
  graph.output("sum", graph.add(ops::ReduceSum{}, x, graph.constant(integers({1}))));
  return graph;
}

}  // namespace

TEST_CASE("Callers share batches, up to the largest size", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(
      stepped.runtime,
      {{"m", stages::Infer{.model = scaler(2), .batching = {.max_size = 3}, .keep = {"x"}}}});
  CHECK(submit_all(stepped, pipeline, {number(1), number(2), number(3), number(4)}) ==
        Strings{"2 1", "4 2", "6 3", "8 4"});
  CHECK(counters_of(pipeline, "m").batch_sizes == Sizes{{1, 1}, {3, 1}});
}

TEST_CASE("A batch waits for more only while another runs, and no longer than it may",
          "[pipelines]") {
  const Stepped stepped({.threads = 2});
  std::optional<Event> first;
  const ops::Custom pause = custom({.forward = [&](ForwardCall& call) {
    call.output().assign(call.argument());
    if (!first) first = call.finish_later();
  }});
  const Batching batching{.max_size = 4, .max_wait = 10ms};
  const Pipeline pipeline(stepped.runtime,
                          {{"m", stages::Infer{.model = graph_of(pause), .batching = batching}}});
  const auto submit = [&] {
    Pending reply = pipeline.submit({{"x", floats({1})}});
    stepped.settle();
    return reply;
  };
  submit();
  CHECK(counters_of(pipeline, "m").batch_sizes == Sizes{{1, 1}});

  const Pending second = submit();
  stepped.advance(9ms);
  submit();
  CHECK_FALSE(second.done());
  stepped.advance(1ms);
  stepped.settle();
  CHECK(second.done());

  for (int count = 0; count < 4; ++count) CHECK(submit().done() == (count == 3));
  CHECK(counters_of(pipeline, "m").batch_sizes == Sizes{{1, 1}, {2, 1}, {4, 1}});
  first.reset();
}

TEST_CASE("Items of unequal shape run apart unless they are padded", "[pipelines]") {
  const Stepped stepped;
  const std::vector items{row({1}), row({1, 2, 3}), row({5}), row({1, 2})};
  const auto run = [&](const Batching& batching) {
    const Pipeline pipeline(stepped.runtime,
                            {{"m", stages::Infer{.model = with_sums(), .batching = batching}}});
    const Strings results = submit_all(stepped, pipeline, items);
    return std::pair(results, counters_of(pipeline, "m").batch_sizes);
  };
  CHECK(run({.max_size = 8}) ==
        std::pair(Strings{"1 1", "1 2 3 6", "5 5", "1 2 3"}, Sizes{{1, 2}, {2, 1}}));

  // Zeros change no sum, and "y" is cut back.
  const Strings alone{"1 1", "1 2 3 6", "5 5", "1 2 3"};
  const std::vector<Padding> padding{{.name = "x"}, {.name = "y"}};
  CHECK(run({.max_size = 8, .padding = padding}) == std::pair(alone, Sizes{{4, 1}}));
  CHECK(run({.max_size = 8, .padding = padding, .buckets = {2}}) ==
        std::pair(alone, Sizes{{1, 1}, {3, 1}}));
  CHECK(run({.max_size = 8, .padding = {{.name = "x", .value = 100}, {.name = "y"}}}) ==
        std::pair(alone, Sizes{{1, 4}}));
}

TEST_CASE("A bad item fails alone, not its batch", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(
      stepped.runtime,
      {{"m", stages::Infer{.model = lookup_graph(), .batching = {.max_size = 8}}}});
  const Strings results =
      submit_all(stepped, pipeline, {id(1), id(7), id(2), {{"ids", floats({1})}}, id(1)});
  CHECK(Strings{results[0], results[2], results[4]} == Strings{"10", "20", "10"});
  CHECK(results[1].find("index 7 is outside") != std::string::npos);
  CHECK(results[3] == "stage \"m\": input \"ids\" is float32[1]; expected int64[1]");
  CHECK(counters_of(pipeline, "m").batch_sizes == Sizes{{5, 1}});
  CHECK(counters_of(pipeline, "m").failed == 2);
}

TEST_CASE("A state with a declared batch axis starts as zeros, whatever the largest batch",
          "[pipelines]") {
  const Batching batching{.max_size = GENERATE(1U, 4U), .axes = {{"state", 0}}};
  const Pipeline pipeline(runtime(), {{"m", stages::Infer{.model = accumulator(),
                                                          .feedback = {{"sum", "state"}},
                                                          .batching = batching}}});
  CHECK(through(pipeline, {1, 2}) == Strings{"0: 1", "1: 3"});
}

TEST_CASE("States are stacked along their own axis, and a failed item leaves its state alone",
          "[pipelines]") {
  // The state is two rows, with a column for each stream: the sum so far, and twice that.
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, 1});
  const Symbol state = graph.input("state", DType::float32, {2, dynamic});
  const Symbol weights = graph.input("weights", DType::float32, {2, 1});
  graph.output("next", graph.add(ops::Add{}, state,
                                 graph.add(ops::Mul{}, graph.add(ops::Transpose{}, x), weights)));

  const Stepped stepped;
  const Pipeline pipeline(
      stepped.runtime,
      {{"m", stages::Infer{.model = graph,
                           .constants = {{"weights", floats({2, 1}, {1, 2})}},
                           .feedback = {{"next", "state", floats({2, 1}, {0, 1000})}},
                           .batching = {.max_size = 4, .axes = {{"state", 1}, {"next", 1}}},
                           .fields = {{"x", "sample"}}}}});
  const Journal left;
  const Journal right;
  const PipelineStream a = pipeline.open("a", into(left));
  const PipelineStream b = pipeline.open("b", into(right));
  for (const int value : {1, 2, 3}) {
    a.push(number(value, "sample"));
    b.push(number(10 * value, value == 2 ? "other" : "sample"));
  }
  stepped.settle();
  CHECK(left.take() == Strings{"0: 1 1002", "1: 3 1006", "2: 6 1012"});
  CHECK(right.take() ==
        Strings{"0: 10 1020",
                "1: stage \"m\": there is no field \"sample\"; the item has \"other\"",
                "2: 40 1080"});
  CHECK(counters_of(pipeline, "m").batch_sizes.at(2) == 2);
}

TEST_CASE("The items of one stream share a batch if the model has no state", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime,
                          {{"m", stages::Infer{.model = scaler(2), .batching = {.max_size = 8}}}});
  const Journal journal;
  push_all(pipeline.open("s", into(journal)), {1, 2, 3});
  stepped.settle();
  CHECK(journal.take() == Strings{"0: 2", "1: 4", "2: 6"});
  CHECK(counters_of(pipeline, "m").batch_sizes == Sizes{{3, 1}});
}

}  // namespace troupe::test
