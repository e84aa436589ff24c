#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

/// Counts for as long as it is left to.
Graph endless() {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1, 1});
  const auto negate = [&](const Symbols& states) {
    return LoopValues{.states = {graph.add(ops::Neg{}, states[0])}};
  };
  const LoopValues last = graph.while_loop({x}, [](const Symbols& states) { return states[0]; },
                                           negate, {.max_iterations = std::int64_t{1} << 60});
  graph.output("y", last.states[0]);
  return graph;
}

}  // namespace

TEST_CASE("A stream ends at its first failure only if it was told to", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"s", scale(1)}, {"pairs", sums_of(2)}});
  const bool ends = GENERATE(false, true);
  const Journal journal;
  const PipelineStream stream = pipeline.open("mic", into(journal, {.ends_on_failure = ends}));
  push_all(stream, {1, 2, 3, 13, 4});
  stepped.settle();
  if (ends) {
    CHECK(journal.take() == Strings{"1: 3", "3: stage \"s\": unlucky", "4: cancelled", "failed"});
    CHECK_FAILS(stream.push(number(1)), invalid_argument,
                "stream \"mic\" has ended, because an item failed");
  } else {
    CHECK(journal.take() == Strings{"1: 3", "3: stage \"s\": unlucky", "4: 7"});
    CHECK(stream.is_open());
  }
}

TEST_CASE("An idle stream expires and is flushed, and its key is free again", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"tens", sums_of(10)}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("mic", into(journal, {.idle_timeout = 1s}));
  stepped.advance(900ms);
  stream.push(number(5));
  stepped.advance(5s);  // It is not idle while the item waits.
  stepped.settle();
  stepped.advance(999ms);
  CHECK(stream.is_open());
  stepped.advance(1ms);
  stepped.settle();
  CHECK(journal.take() == Strings{"1: 5", "idle"});
  CHECK_FAILS(stream.push(number(1)), invalid_argument, "was idle for too long");
  CHECK(pipeline.open("mic").key() == "mic");
}

TEST_CASE("Cancelling reports the items, and flushes nothing", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime, {{"tens", sums_of(10)}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", into(journal));
  stream.push(number(1));
  stepped.settle();
  push_all(stream, {2, 3});
  stream.cancel();
  stepped.settle();
  CHECK(journal.take() == Strings{"1: cancelled", "2: cancelled", "cancelled"});
}

TEST_CASE("A model that would never end is stopped by a cancel, a deadline or destruction",
          "[pipelines]") {
  std::optional<Pipeline> pipeline(std::in_place, runtime(),
                                   std::vector<Stage>{{"m", stages::Infer{endless()}}});
  CHECK_FAILS(pipeline->submit(number(1), {.deadline = 5ms}).wait(), deadline_exceeded,
              "deadline passed");
  const Pending cancelled = pipeline->submit(number(1));
  const Pending abandoned = pipeline->submit(number(1));
  CHECK_FALSE(cancelled.wait_for(5ms));
  cancelled.cancel();
  CHECK_FAILS(cancelled.wait(), cancelled, "cancelled");
  pipeline.reset();
  CHECK(abandoned.done());
  CHECK_FAILS(abandoned.wait(), shut_down, "the pipeline has been destroyed");
}

TEST_CASE("Streams may outlast their pipeline, and it its runtime, holding nothing of the user's",
          "[pipelines]") {
  const auto token = std::make_shared<int>();
  const Journal journal;
  std::optional<Runtime> own(RuntimeAccess::make({.threads = 1}, actors::Drive::stepped));
  std::optional<Pipeline> pipeline(
      std::in_place, *own,
      std::vector<Stage>{{"s", stages::Map{[token](const Item& item) { return item; }}}});
  const PipelineStream stream = pipeline->open("s", into(journal));
  stream.push({{"x", Value::object_of(token)}});
  if (GENERATE(true, false)) {
    own.reset();
    CHECK_FAILS(pipeline->submit(number(1)).wait(), shut_down, "the runtime has shut down");
  } else {
    pipeline.reset();
  }
  CHECK(token.use_count() == 1);
  CHECK(journal.take() == Strings{"0: shut down", "shut_down"});
  CHECK_FAILS(stream.push(number(1)), shut_down, "");
  CHECK(stream.wait() == StreamEnd::shut_down);
}

TEST_CASE("A callback gets an error instead of waiting for its own pipeline", "[pipelines]") {
  const Pipeline pipeline(runtime(), {{"s", scale(1)}}, {.results = {.capacity = 1}});
  const Warnings warnings;
  const auto refused = [&](const std::function<void(const PipelineStream&)>& action) {
    const Event called;
    const PipelineStream stream = pipeline.open("s", {.on_result = [&](const Delivery& delivery) {
                                                  if (delivery.sequence > 0) return;
                                                  try {
                                                    action(pipeline.find("s").value());
                                                  } catch (const Error& error) {
                                                    called.finish(error.what());
                                                    throw;
                                                  }
                                                }});
    stream.push(number(1));
    called.wait();
    stream.close();
    stream.wait();
    return called.message().find("own stage or callback cannot") != std::string::npos;
  };
  CHECK(refused([](const PipelineStream& stream) { stream.drain(); }));
  CHECK(refused([](const PipelineStream& stream) { stream.wait(); }));
  CHECK(refused([&](const PipelineStream& /*stream*/) { pipeline.close_and_wait(); }));
  CHECK(refused([](const PipelineStream& stream) {
    while (true) stream.push(number(1));
  }));
  CHECK(warnings.take().size() == 4);
}

TEST_CASE("A callback may destroy the pipeline and the runtime", "[pipelines]") {
  auto own = std::make_unique<Runtime>(RuntimeOptions{.threads = 2});
  auto pipeline = std::make_unique<Pipeline>(*own, std::vector<Stage>{{"s", scale(1)}});
  const PipelineStream stream =
      pipeline->open("s", {.on_result = [&](const Delivery& /*delivery*/) {
                       pipeline.reset();
                       own.reset();
                     }});
  stream.push(number(1));
  CHECK(stream.wait() == StreamEnd::shut_down);
}

TEST_CASE("A pipeline that a callback destroys outlasts the actors that it has called",
          "[pipelines]") {
  const Stepped stepped;
  const auto witness = std::make_shared<int>();
  const stages::Map keep{[witness](const Item& item) { return item; }};
  auto pipeline = std::make_unique<Pipeline>(stepped.runtime, std::vector<Stage>{{"s", keep}});
  const auto with_pipeline = witness.use_count();
  pipeline->open("first", {.on_end = [&](StreamEnd /*end*/) { pipeline.reset(); }}).cancel();
  // This calls the stage's actor, which is then behind that of the results and has nothing to do.
  {
    const PipelineStream second = pipeline->open("second");
    second.push(number(1));
    second.cancel();
  }

  REQUIRE(stepped.jobs().step());
  REQUIRE(pipeline == nullptr);
  CHECK(witness.use_count() == with_pipeline);
  stepped.settle();
  CHECK(witness.use_count() == with_pipeline - 1);
}

}  // namespace troupe::test
