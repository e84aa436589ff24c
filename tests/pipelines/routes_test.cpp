#include <fmt/format.h>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/pipelines/support.hpp"
#include "troupe/tools.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

stages::Route by_parity() {
  return {[](const Item& item) { return number_in(item) % 2 == 0 ? "even" : "odd"; }};
}

std::vector<Stage> two_branches(stages::Map even = scale(10)) {
  return {{"sort", by_parity()}, {"even", std::move(even), {"sort"}}, {"odd", scale(-1), {"sort"}}};
}

std::vector<Stage> merged(std::vector<Stage> stages) {
  stages.push_back({"merge", scale(1), {"even", "odd"}});
  return stages;
}

}  // namespace

TEST_CASE("A route sends each item down one branch, and the branches merge in order",
          "[pipelines]") {
  const Pipeline pipeline(runtime(), merged(two_branches()));
  CHECK(through(pipeline, {1, 2, 13, 4, 5}) ==
        Strings{"0: -1", "1: 20", "2: stage \"odd\": unlucky", "3: 40", "4: -5"});
  CHECK(counters_of(pipeline, "even").succeeded == 2);
  CHECK(number_in(pipeline.submit(number(6)).wait()) == 60);
}

TEST_CASE("A merge waits for a slow branch, and the other cannot run far ahead", "[pipelines]") {
  const Event gate;
  std::vector<Stage> stages = merged(two_branches(held(gate)));
  stages[1].channel.capacity = 4;
  stages[1].concurrency = 1;
  const Pipeline pipeline(runtime(), stages);
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  stream.push(number(2));
  const std::jthread pusher([&] {
    for (int count = 0; count < 500; ++count) stream.push(number(1));
    stream.close();
  });
  while (counters_of(pipeline, "odd").succeeded < 4 || counters_of(pipeline, "sort").depth < 16) {
    std::this_thread::yield();
  }
  CHECK(counters_of(pipeline, "odd").succeeded == 4);
  CHECK(journal.take().empty());
  gate.finish();
  stream.wait();
  const Strings lines = journal.take();
  REQUIRE(lines.size() == 502);
  CHECK(std::tuple(lines[0], lines[500]) == std::tuple("0: 2", "500: -1"));
}

TEST_CASE("Branches that never merge do not wait for each other", "[pipelines]") {
  const Event gate;
  const Pipeline pipeline(runtime(), two_branches(held(gate)));
  const Event passed;
  const PipelineStream stream = pipeline.open("s", {.on_result = [&](const Delivery& delivery) {
                                                if (delivery.sequence == 500) passed.finish();
                                              }});
  stream.push(number(2));
  for (int count = 0; count < 500; ++count) stream.push(number(1));
  passed.wait();
  CHECK(counters_of(pipeline, "even").succeeded == 0);
  gate.finish();
  stream.drain();
  CHECK(counters_of(pipeline, "results").succeeded == 501);
}

TEST_CASE(
    "A branch may lead straight to the merge, and a gather gets only the parts that come its way",
    "[pipelines]") {
  const stages::Route large{
      [](const Item& item) { return number_in(item) > 2 ? "shrink" : "merge"; }};
  const Pipeline bypass(
      runtime(), {{"sort", large}, {"shrink", scale(0)}, {"merge", scale(1), {"sort", "shrink"}}});
  CHECK(through(bypass, {1, 3, 2}) == Strings{"0: 1", "1: 0", "2: 2"});

  const Pipeline sums(runtime(), {{"count", count_up()},
                                  {"sort", by_parity()},
                                  {"even", total("a"), {"sort"}},
                                  {"odd", total("b"), {"sort"}},
                                  {"both", stages::Map{std::identity()}, {"even", "odd"}}});
  CHECK(through(sums, {5}) == Strings{"0: 5 6 0 5 9 0"});
}

TEST_CASE("A route's faults are named", "[pipelines]") {
  const stages::Route lost{[](const Item& /*item*/) { return "nowhere"; }};
  CHECK(through(Pipeline(runtime(), {{"sort", lost}, {"a", scale(1)}}), {1}) ==
        Strings{"0: stage \"sort\": it chose \"nowhere\", but its branches are \"a\""});
  CHECK_THROWS_WITH(Pipeline(runtime(), {{"sort", lost}}),
                    ContainsSubstring("no stage reads from the route \"sort\""));
}

TEST_CASE("Branches may give the same field, and the sides of a fork may not", "[pipelines]") {
  const auto around = [](decltype(Stage::work) first) {
    return std::vector<Stage>{
        {"sort", std::move(first)},
        {"even", stages::Infer{scaler(10)}, {"sort"}},
        {"odd", stages::Infer{scaler(-1)}, {"sort"}},
        {"merge", stages::Infer{.model = scaler(2), .fields = {{"x", "y"}}}, {"even", "odd"}}};
  };
  CHECK(through(Pipeline(runtime(), around(by_parity())), {1, 2}) == Strings{"0: -2", "1: 40"});
  CHECK_THROWS_WITH(Pipeline(runtime(), around(scale(1))),
                    ContainsSubstring("two fields named \"y\""));
}

TEST_CASE("A stage that skips items gives them its last good result", "[pipelines]") {
  const Pipeline pipeline(runtime(), {{.name = "s", .work = scale(10), .every = 3}});
  CHECK(through(pipeline, {1, 2, 3, 13, 5, 6, 7, 8}) == Strings{"0: 10", "1: 10", "2: 10",
                                                                "3: stage \"s\": unlucky", "4: 10",
                                                                "5: 10", "6: 70", "7: 70"});
  CHECK(counters_of(pipeline, "s").succeeded == 2);
  // Another stream starts afresh, and has no result to hold.
  CHECK(through(pipeline, {13, 2}) ==
        Strings{"0: stage \"s\": unlucky", "1: stage \"s\": unlucky"});
  CHECK_THROWS_WITH(Pipeline(runtime(), {{.name = "s", .work = count_up(), .every = 2}}),
                    ContainsSubstring("only a Map or an Infer can skip items"));
}

TEST_CASE("Skipped items keep their own fields beside a model's last outputs", "[pipelines]") {
  const stages::Infer doubling{
      .model = scaler(2), .batching = {.max_size = GENERATE(1U, 4U)}, .keep = {"x"}};
  const Pipeline pipeline(
      runtime(), {{.name = "s", .work = doubling, .channel = {GENERATE(1U, 16U)}, .every = 2}});
  CHECK(through(pipeline, {1, 2, 3, 4, 5}) ==
        Strings{"0: 2 1", "1: 2 2", "2: 6 3", "3: 6 4", "4: 10 5"});
}

TEST_CASE("Each path has its own latency from push to result", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, merged(two_branches()));
  const PipelineStream stream = pipeline.open("s");
  push_all(stream, {2, 4});
  stepped.advance(30ms);
  push_all(stream, {1, 13});
  stepped.advance(10ms);
  stepped.settle();
  const std::vector<PathCounters> paths = pipeline.path_counters();
  REQUIRE(paths.size() == 2);
  CHECK(std::tuple(paths[0].stages, paths[0].delivered, paths[0].latency.max) ==
        std::tuple(Strings{"input", "even", "merge"}, 2U, 40ms));
  CHECK(std::tuple(paths[1].stages, paths[1].delivered, paths[1].latency.max) ==
        std::tuple(Strings{"input", "odd", "merge"}, 1U, 10ms));
  pipeline.reset_counters();
  CHECK(pipeline.path_counters().empty());
}

TEST_CASE("Observers and traces see the calls of function stages", "[pipelines]") {
  struct Calls : Observer {
    void stop(const Activity& call) override {
      if (call.kind != Activity::Kind::stage) return;
      journal.add(fmt::format("{} {}{}{}", call.op, call.path, call.name,
                              call.error != nullptr ? " failed" : ""));
    }
    Journal journal;
  };
  const Runtime own({.synchronous = true});
  const auto calls = std::make_shared<Calls>();
  const auto trace = std::make_shared<Trace>();
  own.attach(calls);
  own.attach(trace);
  through(Pipeline(own, two_branches()), {2, 13});
  CHECK(calls->journal.take() == Strings{"Route through[0]/sort", "Map through[0]/even",
                                         "Route through[1]/sort", "Map through[1]/odd failed"});
  const Scratch scratch;
  trace->write(scratch / "trace.json");
  CHECK_THAT(scratch.read("trace.json"), ContainsSubstring(R"("name":"even","cat":"Map")"));
}

TEST_CASE("A pipeline draws its stages and channels, and its names stay text", "[pipelines]") {
  const Pipeline pipeline(runtime(), {{"sort", by_parity()},
                                      {.name = "a\"]",
                                       .work = scale(1),
                                       .channel = {.overload = Overload::keep_latest},
                                       .every = 5}});
  CHECK_THAT(to_dot(pipeline), ContainsSubstring(R"(  n0 [shape=ellipse, label="input"];
  n1 [shape=diamond, style=solid, label="sort\nRoute"];
  n0 -> n1 [label="block at 16"];
  n2 [label="a\"]\nMap, one item in 5"];
  n1 -> n2 [label="keep latest", style=dashed];
  n3 [shape=ellipse, label="results"];
)"));
}

}  // namespace troupe::test
