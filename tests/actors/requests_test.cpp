#include <catch2/matchers/catch_matchers_string.hpp>

#include "actors/devices/device_actor.hpp"
#include "tests/actors/stepped.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {

using namespace std::chrono_literals;

TEST_CASE("Bad inputs end a request with what was expected", "[requests]") {
  const Model model = runtime().compile(lookup_graph());
  CHECK_FAILS(model.run({}), invalid_argument, R"(input "ids" is missing; expected int64[?])");
  CHECK_FAILS(model.run({{"id", integers({1})}}), invalid_argument,
              R"(no input "id"; the model takes "ids")");
  CHECK_FAILS(model.run({{"ids", floats({1})}}), invalid_argument,
              "is float32[1]; expected int64[?]");
  CHECK_FAILS(model.run({{"ids", Value::sequence_of({integers({1})})}}), invalid_argument,
              "is sequence of int64");
  CHECK_FAILS(model.run({{"ids", integers({1})}, {"ids", integers({1})}}), invalid_argument,
              "given twice");
  const Pending pending = model.submit({});
  CHECK_FAILS(pending.wait(), invalid_argument, "missing");
  CHECK(model.run(id(2))["rows"] == floats({20}));
}

TEST_CASE("An allocation that cannot be met fails its request alone", "[requests]") {
  Graph graph;
  graph.output("zeros", graph.add(ops::ConstantOfShape{}, graph.input("shape", DType::int64, {1})));
  const Runtime limited({.memory_limit = 1 << 20});
  const Model model = limited.compile(graph);
  CHECK_FAILS(model.run({{"shape", integers({1 << 20})}}), out_of_memory,
              "cannot allocate 4194304 bytes");
  CHECK_FAILS(model.run({{"shape", integers({1LL << 62})}}), out_of_memory, "ConstantOfShape");
  CHECK(model.run({{"shape", integers({1 << 16})}})[0].size() == 1 << 16);
}

TEST_CASE("Each callback runs once, whenever it was added and whatever others throw",
          "[requests]") {
  const Stepped stepped;
  const Pending pending = stepped.runtime.compile(lookup_graph()).submit(id(1));
  int calls = 0;
  const auto count = [&](const Result& result) {
    calls += result.outputs()["rows"] == floats({10}) ? 1 : 100;
  };
  const Warnings warnings;
  pending.then([](const Result& /*result*/) { throw std::logic_error("a careless callback"); })
      .then(count);
  CHECK_FALSE(pending.wait_for(0s));
  stepped.settle();
  CHECK(calls == 1);
  CHECK_THAT(warnings.take().at(0), Catch::Matchers::ContainsSubstring("a careless callback"));
  pending.cancel();
  pending.then(count);
  CHECK(calls == 2);
}

TEST_CASE("A deadline ends a request that is still waiting, without a compute thread",
          "[requests]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(lookup_graph());
  const Pending patient = model.submit(id(1), {.deadline = 90ms});
  const Pending hurried = model.submit(id(1), {.deadline = 50ms});
  const Pending unbounded = model.submit(id(2), {.deadline = std::chrono::nanoseconds::max()});
  CHECK_FAILS(model.submit(id(1), {.deadline = 0ms}).wait(), deadline_exceeded, "deadline");

  stepped.advance(49ms);
  CHECK_FALSE(hurried.done());
  stepped.advance(1ms);
  REQUIRE(hurried.done());
  CHECK_FAILS(hurried.wait(), deadline_exceeded, "deadline");
  CHECK_FALSE(patient.done());

  stepped.advance(40ms);
  CHECK(patient.done());
  stepped.settle();
  CHECK(unbounded.wait()["rows"] == floats({20}));
}

TEST_CASE("A deadline stops a request that is under way, and spares one that has ended",
          "[requests]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(lookup_graph());
  const Pending quick = model.submit(id(1), {.deadline = 10ms});
  stepped.settle();
  const Pending slow = model.submit(id(1), {.deadline = 10ms});
  stepped.jobs().step();
  stepped.advance(10ms);
  stepped.settle();
  CHECK(quick.wait()["rows"] == floats({10}));
  CHECK_FAILS(slow.wait(), deadline_exceeded, "deadline");
}

TEST_CASE("A stream holds results back to keep their order, and refuses more when full",
          "[requests]") {
  const Stepped stepped;
  const Stream stream = stepped.runtime.compile(lookup_graph()).stream({.max_in_flight = 3});
  Strings seen;
  const auto record = [&](const Result& result) {
    seen.push_back(result.ok() ? to_string(result.outputs()[0]) : "failed");
  };

  stream.push(id(1)).then(record);
  const Pending refused_at_once = stream.push({}).then(record);
  stream.push(id(2)).then(record).cancel();
  CHECK_FALSE(refused_at_once.done());
  CHECK_FALSE(stream.try_push(id(0)).has_value());

  stepped.settle();
  CHECK(seen == Strings{"float32[1] {10}", "failed", "failed"});
  CHECK(stream.try_push(id(0)).has_value());
}

TEST_CASE("A stream's callback may push, but is told if it would wait for itself", "[requests]") {
  const Stepped stepped;
  const Stream stream = stepped.runtime.compile(lookup_graph()).stream({.max_in_flight = 1});
  std::vector<Pending> pushed;
  stream.push(id(1)).then([&](const Result& /*result*/) {
    pushed.push_back(stream.push(id(2)));
    CHECK_FAILS(pushed[0].wait(), invalid_argument, "callback cannot wait");
    CHECK_FAILS(stream.push(id(2)), invalid_argument, "callback cannot wait for room");
    CHECK_FAILS(stream.drain(), invalid_argument, "callback cannot drain");
  });
  stepped.settle();
  CHECK(pushed.at(0).wait()["rows"] == floats({20}));
}

TEST_CASE("Destroying a runtime ends each request once, at whatever stage it is", "[requests]") {
  const int steps = GENERATE(0, 1, 2, 3, 5, 8);
  auto stepped = std::make_unique<Stepped>();
  const Model model = stepped->runtime.compile(lookup_graph());
  const Stream stream = model.stream();
  int endings = 0;
  for (const Pending& pending :
       {model.submit(id(1)), model.submit(id(1), {.deadline = 1h}), stream.push(id(1))}) {
    pending.then([&](const Result& result) {
      endings += result.error().code() == ErrorCode::shut_down ? 1 : 100;
    });
  }
  for (int step = 0; step < steps; ++step) stepped->jobs().step();
  stepped.reset();
  CHECK(endings == 3);

  CHECK_FAILS(model.run(id(1), {.deadline = 1s}), shut_down, "shut down");
  CHECK_FAILS(stream.push(id(1)).wait(), shut_down, "shut down");
  CHECK(model.inputs().size() == 1);
}

TEST_CASE("An idle device gives back its memory, and then sets no timer", "[requests]") {
  const Stepped stepped;
  Graph graph;
  graph.output("zeros", graph.add(ops::ConstantOfShape{}, graph.input("shape", DType::int64, {1})));
  stepped.runtime.compile(graph).submit({{"shape", integers({1 << 18})}});
  stepped.settle();
  const actors::CpuDevice& device = stepped.core->cpu();
  CHECK(device.memory->bytes_idle() == 1 << 20);

  stepped.advance(actors::device_idle_time);
  CHECK(device.memory->bytes_idle() == 0);
  stepped.core->control.advance(24h);
  CHECK_FALSE(stepped.core->control.step());
}

TEST_CASE("A model's queue has a limit, which no other model feels", "[requests]") {
  const Stepped stepped({.threads = 1, .queue_limit = 2});
  const Model model = stepped.runtime.compile(lookup_graph());
  const std::vector waiting{model.submit(id(1)), model.submit(id(2))};
  const Pending refused = model.submit(id(0));
  REQUIRE(refused.done());
  CHECK_FAILS(refused.wait(), overloaded, "2 unfinished requests");
  const Pending other = stepped.runtime.compile(lookup_graph()).submit(id(1));
  stepped.settle();
  const Pending later = model.submit(id(2));
  stepped.settle();
  CHECK(other.wait()["rows"] == floats({10}));
  CHECK(waiting[1].wait()["rows"] == floats({20}));
  CHECK(later.wait()["rows"] == floats({20}));
}

TEST_CASE("Small tensors count towards the memory limit", "[requests]") {
  const std::int64_t size = GENERATE(0, 1, 200, 7000);
  CAPTURE(size);
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {size});
  const auto append = [&](Symbol count, const Symbols& list) {
    const Symbol next = graph.add(ops::Add{}, x, graph.add(ops::Cast{DType::float32}, count));
    return LoopValues{.states = {graph.add(ops::SequenceInsert{}, list[0], next)}};
  };
  const Symbol empty = graph.add(ops::SequenceEmpty{});
  graph.output("list",
               count_up(graph, number_input(graph, "count"), {empty}, {endless}, append).states[0]);
  constexpr std::size_t limit = 1 << 20;
  const Runtime limited({.threads = 2, .memory_limit = limit});
  const Model model = limited.compile(graph);
  const auto run = [&](std::int64_t count) {
    return model.run({{"x", random({size})}, {"count", number(count)}}).value(0).sequence().size();
  };
  CHECK_FAILS(run(4000), out_of_memory, "the memory limit is 1048576 bytes");
  CHECK(limited.counters().memory_in_use == 0);
  CHECK(limited.counters().peak_memory > limit / 2);
  CHECK(limited.counters().peak_memory <= limit);
  CHECK(run(20) == 20);
}

TEST_CASE("Side values are made when a chain is about to need them", "[requests]") {
  constexpr int layers = 100;
  constexpr std::int64_t size = 1 << 15;
  const std::string source = GENERATE("the input", "two branches", "a shape", "a chain");
  const int threads = GENERATE(1, 2);
  CAPTURE(source, threads);
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  Symbol rising = x;
  const auto side_value = [&](float layer) {
    const auto scaled = [&](float by) {
      return graph.add(ops::Mul{}, x, graph.constant(floats({by})));
    };
    if (source == "the input") return scaled(layer);
    if (source == "two branches") return graph.add(ops::Sub{}, scaled(1000 + layer), scaled(1000));
    if (source == "a chain") return rising = layer == 1 ? x : graph.add(ops::Add{}, rising, x);
    return graph.add(ops::ConstantOfShape{floats({layer})}, graph.add(ops::Shape{}, x));
  };
  Symbol sum = graph.add(ops::Sub{}, x, x);
  for (int layer = 1; layer <= layers; ++layer) {
    sum = graph.add(ops::Add{}, sum, side_value(static_cast<float>(layer)));
    sum = graph.add(ops::Abs{}, graph.add(ops::Neg{}, sum));
  }
  graph.output("y", sum);
  const Runtime own({.threads = threads});
  const Tensor y = y_for(own.compile(graph), Tensor::of<float>({size}, std::vector(size, 1.0F)));
  CHECK(y.values<float>().back() == 5050);
  CHECK(own.counters().peak_memory <= 16 * size * sizeof(float));
}

TEST_CASE("A node that only waits its turn runs even if the one before it has failed",
          "[requests]") {
  Graph graph;
  const Symbol list = graph.add(ops::SequenceConstruct{}, number_input(graph, "x"));
  graph.output("item", graph.add(ops::SequenceAt{}, list, number(graph, 5)));
  std::vector<std::int64_t> log;
  const Symbol longer = graph.add(ops::SequenceInsert{}, list, number(graph, 1));
  note_in_log(graph, graph.add(ops::SequenceLength{}, longer), log);
  CHECK_FAILS(runtime().compile(graph).run({{"x", number(0)}}), invalid_argument, "position 5");
  CHECK(log == std::vector<std::int64_t>{2});
}

}  // namespace troupe::test
