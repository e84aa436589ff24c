#include <deque>
#include <set>

#include "kernels/cache.hpp"
#include "tests/decoders/support.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

struct NoHelp : kernels::Threads {
  int count() const override { return 1; }
  void parallel_for(int tasks, FunctionRef<void(int)> task) override {
    for (int index = 0; index < tasks; ++index) task(index);
  }
};

/// For caches of two rows, which grow to the right.
Tensor written(const Tensor& past, std::int64_t start, const Tensor& column) {
  NoHelp threads;
  const kernels::CacheWrite write{kernels::CacheWrite::all_items, start, 1};
  return kernels::write_to_cache({threads, BufferPool::uncached()}, past, 1,
                                 std::max(past.shape()[1], start + 1), column.reshape({2, 1}),
                                 {&write, 1});
}

}  // namespace

TEST_CASE("The first to append to a cache does so in place, and the second copies", "[decoders]") {
  const Tensor start = written(kernels::start_cache(floats({2, 1}, {1, 5})), 1, floats({2, 6}));
  const Tensor first = written(start, 2, floats({3, 7}));
  const Tensor second = written(start, 2, floats({4, 8}));
  CHECK(first.address() == start.address());
  CHECK(second.address() != start.address());
  CHECK(start == floats({2, 2}, {1, 2, 5, 6}));
  CHECK(first == floats({2, 3}, {1, 2, 3, 5, 6, 7}));
  CHECK(second == floats({2, 3}, {1, 2, 4, 5, 6, 8}));
  // A prefix is only a shorter view, and what lies after it is someone else's.
  CHECK(written(narrow(first, 1, 0, 1), 1, floats({0, 0})) == floats({2, 2}, {1, 0, 5, 0}));
  CHECK(first == floats({2, 3}, {1, 2, 3, 5, 6, 7}));
}

TEST_CASE("A cache that someone still holds is never overwritten", "[decoders]") {
  const int held = GENERATE(0, 1, 2, 3);
  const bool appends = GENERATE(false, true);
  std::deque<std::pair<Tensor, Tensor>> kept;
  Tensor expected = Tensor::zeros(DType::float32, {2, 3});
  Tensor cache = kernels::start_cache(expected);
  std::set<const void*> places;
  for (std::int64_t step = 0; step < 60; ++step) {
    kept.emplace_back(cache, expected);
    if (std::ssize(kept) > held) kept.pop_front();
    const std::int64_t start =
        appends && step % 4 == 3 ? cache.shape()[1] : step * 7 % cache.shape()[1];
    const Tensor column = random({2});
    cache = written(cache, start, column);
    expected = written(clone(expected), start, column);
    REQUIRE(cache == expected);
    for (const auto& [older, value] : kept) REQUIRE(older == value);
    places.insert(cache.address());
  }
  // With one holder, it takes turns between two buffers.
  if (!appends && held < 2) CHECK(std::ssize(places) == held + 1);
}

TEST_CASE("A loop that appends takes time and memory for what it appends", "[decoders]") {
  Graph graph;
  const Symbol rows =
      count_up(graph, number_input(graph, "count"),
               {graph.constant(Tensor::zeros(DType::int64, {2, 0}))}, {.max_iterations = endless},
               [&](Symbol index, const Symbols& now) {
                 const Symbol column =
                     graph.add(ops::Expand{}, index, graph.constant(integers({2, 1})));
                 return LoopValues{.states = {graph.add(ops::Concat{1}, now[0], column)}};
               })
          .states[0];
  graph.output("rows", rows);
  // Copying the rows in each iteration would move 720 GB.
  constexpr std::int64_t count = 300'000;
  const Tensor all = runtime().compile(graph).run({{"count", number(count)}})["rows"];
  REQUIRE(all.shape() == Shape{2, count});
  CHECK(std::ranges::all_of(
      all.values<std::int64_t>(),
      [next = std::int64_t{0}](std::int64_t each) mutable { return each == next++ % count; }));
}

TEST_CASE("A loop on a GPU appends in place, and others still read what it had",
          "[decoders][gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const auto step = [&](Symbol /*index*/, const Symbols& now) {
    const Symbol sums = graph.add(ops::ReduceSum{}, now[0], graph.constant(integers({1})));
    return LoopValues{.states = {graph.add(ops::Concat{1}, now[0], graph.add(ops::Sin{}, sums))}};
  };
  const Symbol first = graph.input("first", DType::float32, {2, dynamic});
  graph.output("rows",
               count_up(graph, number_input(graph, "count"), {first}, {endless}, step).states[0]);
  const Inputs inputs{{"first", random({2, 1})}, {"count", number(150)}};
  check_like_cpu(gpu.compile(graph), {inputs}, 1e-3);
}

TEST_CASE("A stream's TensorScatter keeps its state through a failed step", "[decoders]") {
  Graph graph;
  const Symbol cache =
      graph.add(ops::TensorScatter{}, graph.input("past", DType::float32, {1, 6, 1}),
                graph.input("x", DType::float32, {1, 1, 1}), graph.input("at", DType::int64, {1}));
  graph.output("present", cache);
  const Pipeline pipeline(runtime(), {{"model", stages::Infer{graph, {}, {{"present", "past"}}}}});
  std::vector<float> last;
  int failures = 0;
  const auto note = [&](const Delivery& each) {
    if (!each.result.ok()) return void(++failures);
    const Tensor& present = each.result.outputs()["present"];
    last.assign(present.values<float>().begin(), present.values<float>().end());
  };
  const PipelineStream stream = pipeline.open("stream", {.on_result = note});
  for (const std::int64_t at : {0, 1, 2, 9, 3, 0, 5}) {
    stream.push({{"x", floats({1, 1, 1}, {static_cast<float>(10 + at + failures)})},
                 {"at", integers({at})}});
    stream.drain();
  }
  CHECK(failures == 1);
  CHECK(last == std::vector<float>{11, 11, 12, 14, 0, 16});
}

}  // namespace troupe::test
