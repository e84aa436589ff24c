#include <atomic>
#include <catch2/catch_approx.hpp>
#include <thread>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

/// Writes down each number that it is given.
stages::Map noting(const Journal& journal) {
  return {[journal](const Item& item) {
    journal.add(std::to_string(number_in(item)));
    return item;
  }};
}

}  // namespace

TEST_CASE("A full channel refuses or drops as it was told, and reports each item", "[pipelines]") {
  const auto [overload, expected] = GENERATE(table<Overload, Strings>({
      {Overload::refuse, {"0: 1", "1: 2", "2: refused", "3: refused"}},
      {Overload::drop_oldest, {"0: dropped", "1: dropped", "2: 3", "3: 4"}},
      {Overload::keep_latest, {"0: dropped", "1: dropped", "2: dropped", "3: 4"}},
  }));
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"s", scale(1), {}, {2, overload}}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  push_all(stream, {1, 2, 3});
  CHECK(stream.push(number(4)) == (overload != Overload::refuse));
  const std::size_t kept = overload == Overload::keep_latest ? 1 : 2;
  CHECK(counters_of(pipeline, "s").depth == kept);
  stepped.settle();
  CHECK(journal.take() == expected);
  const StageCounters counters = counters_of(pipeline, "s");
  CHECK(std::tuple(counters.depth, counters.succeeded, counters.dropped) ==
        std::tuple(0U, kept, 4 - kept));
}

TEST_CASE("try_push pushes nothing into a channel that would block or refuse", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime,
                          {{"s", scale(1), {}, {1, GENERATE(Overload::block, Overload::refuse)}}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  CHECK(stream.try_push(number(1)));
  CHECK_FALSE(stream.try_push(number(2)));
  CHECK(pipeline.open("other").try_push(number(3)));
  stepped.settle();
  CHECK(journal.take() == Strings{"0: 1"});
}

TEST_CASE("A push waits for room until there is some, its deadline passes or the stream closes",
          "[pipelines]") {
  const Event gate;
  const Event reached;
  const Pipeline pipeline(
      runtime(), {{.name = "s", .work = held(gate, reached), .channel = {1}, .concurrency = 1}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  push_all(stream, {1, 2});
  reached.wait();
  CHECK(stream.push(number(3), {.deadline = 1ms}));

  SECTION("room") {
    const std::jthread opener([&] { gate.finish(); });
    stream.push(number(4));
    stream.drain();
    CHECK(journal.take() == Strings{"0: 1", "1: 2", "2: expired", "3: 4"});
  }
  SECTION("closing") {
    const std::jthread closer([&] { stream.close(); });
    CHECK_FAILS(stream.push(number(4)), invalid_argument, "stream \"s\" has been closed");
    gate.finish();
  }
}

TEST_CASE("A stage that is held up downstream drops by its own policy", "[pipelines]") {
  const Event gate;
  const Pipeline pipeline(runtime(),
                          {{"first", scale(1), {}, {4, Overload::drop_oldest}},
                           {.name = "slow", .work = held(gate), .channel = {2}, .concurrency = 1}});
  std::uint64_t deliveries = 0;
  bool is_in_order = true;
  const PipelineStream stream =
      pipeline.open("s", {.on_result = [&](const Delivery& delivery) {
                      is_in_order = is_in_order && delivery.sequence == deliveries++;
                    }});
  for (int count = 0; count < 1000; ++count) stream.push(number(1));
  gate.finish();
  stream.drain();
  CHECK(is_in_order);
  CHECK(deliveries == 1000);
  CHECK(counters_of(pipeline, "first").dropped > 900);
  CHECK(counters_of(pipeline, "first").dropped + counters_of(pipeline, "results").succeeded ==
        1000);
}

TEST_CASE("A join lets go of items whose partners were dropped", "[pipelines]") {
  const Event gate;
  const Event reached;
  const Pipeline pipeline(runtime(),
                          {{.name = "slow",
                            .work = held(gate, reached),
                            .channel = {1, Overload::keep_latest},
                            .concurrency = 1},
                           {"rename", scale(1, "y")},
                           {"both", stages::Map{std::identity()}, {Stage::input, "rename"}}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  stream.push(number(1));
  reached.wait();
  const auto frame = std::make_shared<float>(2);
  for (int count = 0; count < 100; ++count) {
    stream.push({{"x", Tensor::wrap({1, 1}, frame.get(), frame)}});
  }
  CHECK(frame.use_count() <= 3);
  gate.finish();
  stream.drain();
  const Strings lines = journal.take();
  REQUIRE(lines.size() == 101);
  CHECK(Strings{lines[0], lines[99], lines[100]} == Strings{"0: 1 1", "99: dropped", "100: 2 2"});
}

TEST_CASE("Reports that nobody takes are bounded too", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"s", scale(1), {}, {1, Overload::keep_latest}}});
  const PipelineStream stream = pipeline.open("s");
  int pushed = 0;
  while (pushed < 100'000 && stream.try_push(number(1))) ++pushed;
  CHECK(pushed == 2 * 4096 + 1);
}

TEST_CASE("An item that expires while it waits is reported, and costs no compute", "[pipelines]") {
  const Stepped stepped;
  const Journal computed;
  const Pipeline pipeline(stepped.runtime, {{"s", noting(computed)}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  stream.push(number(1), {.deadline = 5ms});
  stream.push(number(2), {.deadline = 50ms});
  const Pending request = pipeline.submit(number(3), {.deadline = 5ms});
  stepped.advance(5ms);
  CHECK(counters_of(pipeline, "s").expired == 2);
  stepped.settle();
  CHECK(computed.take() == Strings{"2"});
  CHECK(journal.take() == Strings{"0: expired", "1: 2"});
  CHECK_FAILS(request.wait(), deadline_exceeded, "stage \"s\": the item's deadline passed");
}

TEST_CASE("Streams take turns, but a higher priority goes first", "[pipelines]") {
  const Stepped stepped;
  const Journal computed;
  const Pipeline pipeline(stepped.runtime, {{"s", noting(computed)}});
  push_all(pipeline.open("a"), {1, 2, 3});
  push_all(pipeline.open("b"), {10, 20});
  push_all(pipeline.open("urgent", {.priority = 1}), {100, 200});
  pipeline.submit(number(7), {.priority = -1});
  stepped.settle();
  CHECK(computed.take() == Strings{"100", "200", "1", "10", "2", "20", "3", "7"});
}

TEST_CASE("A pipeline takes only so many streams and requests", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"s", scale(1)}},
                          {.max_streams = 1, .max_requests = 1});
  const PipelineStream stream = pipeline.open("a");
  CHECK_FAILS(pipeline.open("b"), overloaded, "max_streams of 1");
  std::vector<Pending> next;
  pipeline.submit(number(1)).then(
      [&](const Result& /*result*/) { next.push_back(pipeline.submit(number(2))); });
  CHECK_FAILS(pipeline.submit(number(3)).wait(), overloaded, "max_requests of 1");
  stream.close();
  stepped.settle();
  CHECK(number_in(next.at(0).wait()) == 2);
  CHECK(pipeline.open("b").is_open());
}

TEST_CASE("Latency percentiles are within 4%, and counters can be reset", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"s", scale(1)}});
  // They wait 100 ms, 99 ms and so on down to 1 ms.
  for (int count = 0; count < 100; ++count) {
    pipeline.submit(number(1));
    stepped.advance(1ms);
  }
  stepped.settle();
  const StageCounters::Latency latency = counters_of(pipeline, "s").latency;
  CHECK(latency.p50 / 1.0ms == Catch::Approx(50).epsilon(0.04));
  CHECK(latency.p90 / 1.0ms == Catch::Approx(90).epsilon(0.04));
  CHECK(latency.p99 / 1.0ms == Catch::Approx(99).epsilon(0.04));
  CHECK(latency.max == 100ms);
  pipeline.reset_counters();
  CHECK(counters_of(pipeline, "s").succeeded == 0);
  CHECK(counters_of(pipeline, "s").latency.p99 == 0ms);
}

}  // namespace troupe::test
