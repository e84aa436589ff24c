#include <cstdlib>
#include <thread>

#include "tests/support/loops.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

Array array(std::initializer_list<float> values) { return runtime().array(floats(values)); }

/// A call that is accepted, and whose kernel then fails with "index 9 is outside". It gives a
/// float.
Array failing(const Runtime& home, std::int64_t index = 9) {
  return invoke(ops::Gather{}, home.array(floats({1})), home.array(integers({index})));
}

}  // namespace

TEST_CASE("Arrays do arithmetic, and copies are the same array", "[arrays]") {
  const Array x = array({6, 8});
  const Array two = array({2});
  CHECK((((x + two) * two - x) / two).read() == floats({5, 6}));

  const Arrays alias{x};
  const Array copy = x.copy_to(Device());
  x += two;
  x *= x;
  x -= two;
  x /= two;
  CHECK(alias[0].read() == floats({31, 49}));
  CHECK(copy.read() == floats({6, 8}));
}

TEST_CASE("A call returns at once, and reading waits", "[arrays]") {
  const Event gate;
  const Array held = invoke(held_until(gate), array({1, 2}));
  const Array sum = held + held;
  CHECK(sum.shape() == Shape{2});
  CHECK(sum.dtype() == DType::float32);
  CHECK((array({1}) + array({2})).read() == floats({3}));

  const Event ready = sum.ready();
  CHECK(ready.query() == Event::Status::scheduled);
  const std::jthread opener([&] { gate.finish(); });
  CHECK(sum.read() == floats({2, 4}));
  CHECK(ready.wait() == Event::Status::succeeded);
}

TEST_CASE("Reads and writes of an array keep the order of the calls", "[arrays]") {
  const Event gate;
  const Array late = invoke(held_until(gate), array({10}));
  const Array x = array({1});
  const Array read_before_write = late + x;
  x += x;
  const Array between = x * x;
  x += late;
  const Array read_after_write = x + x;
  x.assign(floats({-1}));
  gate.finish();
  CHECK(read_before_write.read() == floats({11}));
  CHECK(between.read() == floats({4}));
  CHECK(read_after_write.read() == floats({24}));
  CHECK(x.read() == floats({-1}));
}

TEST_CASE("A write changes neither what was read nor what the array started from", "[arrays]") {
  const Tensor start = floats({1});
  const Array x = runtime().array(start);
  x += x;
  const Tensor read = x.read();
  x += x;
  CHECK(x.read() == floats({4}));
  CHECK(read == floats({2}));
  CHECK(start == floats({1}));
}

TEST_CASE("Any thread may call, and no write is lost", "[arrays]") {
  const Array total = array({0});
  const Array one = array({1});
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&] {
        for (int step = 1; step <= 5000; ++step) {
          total += one * one;
          if (step % 500 == 0) total.wait();
        }
      });
    }
  }
  CHECK(total.read() == floats({20000}));
}

TEST_CASE("A long chain behind a slow call neither overflows the stack nor stalls", "[arrays]") {
  const Event gate;
  Array x = invoke(held_until(gate), array({0}));
  const Array one = array({1});
  for (int step = 0; step < 200'000; ++step) x = x + one;
  gate.finish();
  CHECK(x.read() == floats({200'000}));
}

TEST_CASE("A shape that depends on values is waited for", "[arrays]") {
  const Array range =
      invoke(ops::Range{}, runtime().array(number(0)),
             runtime().array(number(1)) + runtime().array(number(2)), runtime().array(number(1)));
  CHECK((range + range).shape() == Shape{3});
  CHECK((range * range).read() == integers({0, 1, 4}));
}

TEST_CASE("What does not fit is refused by the call itself", "[arrays]") {
  const Array x = array({1, 2});
  const Runtime other({.threads = 1});
  CHECK_FAILS(x + array({1, 2, 3}), invalid_argument, "[3]");
  CHECK_FAILS(x + runtime().array(integers({1})), invalid_argument, "int64");
  CHECK_FAILS(x + Array(), invalid_argument, "input B");
  CHECK_FAILS(x + other.array(floats({1})), invalid_argument, "belongs to another runtime");
  CHECK_FAILS(array({1}) += x, invalid_argument, "the array that is given for it is float32[1]");
  CHECK_FAILS(x.assign(floats({1})), invalid_argument, "cannot be assigned");
  CHECK_FAILS(Array().read(), invalid_argument, "null");
  const Array half = array({0});
  CHECK_FAILS(invoke_into(std::array{half, half}, ops::Split{.num_outputs = 2}, {&x, 1}),
              invalid_argument, "are the same array");
  CHECK(x.read() == floats({1, 2}));
}

TEST_CASE("An error travels with arrays, and stays until they are overwritten", "[arrays]") {
  const Runtime own({.threads = 2});
  const Array one = own.array(floats({1}));
  const Array bad = failing(own);
  const Array reader = bad + one;
  invoke_into({&bad, 1}, ops::Neg{}, {&one, 1});
  CHECK((one + one).read() == floats({2}));
  for (int time = 0; time < 2; ++time) {
    CHECK_FAILS(bad.read(), invalid_argument, "index 9 is outside");
    CHECK_FAILS(reader.wait(), invalid_argument, "index 9 is outside");
  }
  CHECK(reader.ready().query() == Event::Status::failed);

  invoke_into({&bad, 1}, ops::Neg{}, {&one, 1});
  CHECK(bad.read() == floats({-1}));
  CHECK_FAILS(reader.read(), invalid_argument, "index 9 is outside");
  reader.assign(floats({5}));
  CHECK(reader.read() == floats({5}));
}

TEST_CASE("Waiting for everything throws the first error, once", "[arrays]") {
  const Runtime own({.threads = 1});
  failing(own, 7);
  failing(own, 8);
  const Array good = invoke(ops::Neg{}, own.array(floats({1})));
  CHECK_FAILS(own.wait_all(), invalid_argument, "index 7 is outside");
  CHECK(good.ready().query() == Event::Status::succeeded);
  CHECK_NOTHROW(own.wait_all());
  CHECK((good + good).read() == floats({-2}));
}

TEST_CASE("Arrays outlive their runtime", "[arrays]") {
  const Array x = [] {
    const Runtime brief({.threads = 1});
    Array negated = invoke(ops::Neg{}, brief.array(floats({1})));
    negated.wait();
    return negated;
  }();
  CHECK(x.read() == floats({-1}));
  CHECK_FAILS((x + x).read(), shut_down, "");
}

TEST_CASE("A synchronous runtime runs each node on its caller, and throws there", "[arrays]") {
  const bool by_option = GENERATE(true, false);
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
  if (!by_option) setenv("TROUPE_SYNCHRONOUS", "1", 1);
  const Runtime own({.threads = 3, .synchronous = by_option});
  unsetenv("TROUPE_SYNCHRONOUS");
  // NOLINTEND(concurrency-mt-unsafe)

  std::vector<std::thread::id> threads;
  const auto note = [&](ForwardCall&) { threads.push_back(std::this_thread::get_id()); };
  const ops::Custom op = custom({.forward = note, .blocks = true});
  invoke(op, own.array(floats({1})));
  CHECK(threads.size() == 1);

  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  graph.output("y", graph.add(ops::Add{}, graph.add(op, x), graph.add(op, x)));
  CHECK(own.compile(graph, {.optimize = false}).submit({{"x", floats({1})}}).done());
  CHECK(threads == std::vector(3, std::this_thread::get_id()));
  CHECK_FAILS(failing(own), invalid_argument, "index 9 is outside");
}

TEST_CASE("An imperative foreach stacks its outputs, and returns at once", "[arrays]") {
  const Event gate;
  const Array rows = invoke(held_until(gate), runtime().array(floats({3, 1}, {1, 2, 3})));
  const Array factor = array({10});
  const auto [sums, total] =
      foreach ({rows}, {array({0})}, [&](const Arrays& row, const Arrays& sum) {
        const Array next = sum[0] + row[0] * factor;
        return LoopArrays{{next}, {next}};
      });
  factor.assign(floats({0}));
  gate.finish();
  CHECK(sums[0].read() == floats({3, 1}, {10, 30, 60}));
  CHECK(total[0].read() == floats({60}));
}

TEST_CASE("An imperative while_loop and cond nest", "[arrays]") {
  const Array one = runtime().array(number(1));
  const Array two = runtime().array(number(2));
  const auto collatz_step = [&](const Arrays& n) {
    const Arrays next = cond(
        invoke(ops::Mod{}, n[0], two), [&] { return Arrays{n[0] * (one + two) + one}; },
        [&] { return Arrays{n[0] / two}; });
    return LoopArrays{next, next};
  };
  const LoopArrays loop =
      while_loop({runtime().array(number(3))},
                 [&](const Arrays& n) { return invoke(ops::Greater{}, n[0], one); }, collatz_step,
                 {.max_iterations = 9});
  CHECK(loop.outputs[0].read() == integers({10, 5, 16, 8, 4, 2, 1, 0, 0}));
  CHECK(loop.states[0].read() == number(1));
}

TEST_CASE("Only the chosen branch of an imperative cond runs", "[arrays]") {
  const auto choose = [](float condition) {
    return cond(
        array({condition}), [] { return Arrays{array({5})}; },
        [] { return Arrays{failing(runtime())}; })[0];
  };
  CHECK(choose(1).read() == floats({5}));
  CHECK_FAILS(choose(0).read(), invalid_argument, "index 9 is outside");
}

TEST_CASE("A body cannot read its own arrays or write to outer ones", "[arrays]") {
  const Array outer = array({1});
  const auto loop = [&](const std::function<void(const Array&)>& use) {
    foreach ({array({1, 2})}, {}, [&](const Arrays& slice, const Arrays&) {
      use(slice[0]);
      return LoopArrays{slice};
    });
  };
  CHECK_FAILS(loop([](const Array& x) { x.read(); }), invalid_argument, "has no value of its own");
  CHECK_FAILS(loop([&](const Array& x) { outer += x; }), invalid_argument,
              "writes to an array from outside its body");
  CHECK((outer + outer).read() == floats({2}));
}

}  // namespace troupe::test
