// Random programs of nested control flow, each run both as a graph and by a plain interpreter.

#include <catch2/generators/catch_generators_range.hpp>

#include "tests/cluster/workers.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/random_programs.hpp"

namespace troupe::test {
namespace {

/// With a GPU, the inputs come as floats, since it would leave arithmetic on counts to the host.
void check_programs(const Runtime& runtime, Device device, unsigned first_seed, unsigned count,
                    const Strings& workers = {}) {
  const DType given_as = device == Device() ? DType::int64 : DType::float32;
  for (unsigned seed = first_seed; seed < first_seed + count; ++seed) {
    std::mt19937 random(seed);
    const Statement::Block program = random_block(random, 3, 3);
    Graph graph;
    Numbers log;
    // A value that is known to be small would not stay on a worker.
    const bool hides_shapes = !workers.empty() && seed % 2 == 1;
    const auto input = [&](const char* name) {
      return graph.add(ops::Cast{DType::int64}, hides_shapes ? graph.input(name, Type{given_as})
                                                             : graph.input(name, given_as, {}));
    };
    write_program(graph, program, {input("a"), input("b"), number(graph, 5)},
                  {[&](Symbol value) { note_in_log(graph, value, log); }});

    for (const int window : {1, 2, 7}) {
      const bool optimize = random() % 3 != 0;
      const Model model = runtime.compile(graph, {.device = device,
                                                  .optimize = optimize,
                                                  .loop_window = window,
                                                  .workers = workers,
                                                  .use_all_workers = window > 1});
      for (int request = 0; request < 4; ++request) {
        const Numbers given{static_cast<int>(random() % 99), static_cast<int>(random() % 99), 5};
        CAPTURE(seed, window, optimize, given);
        Numbers actual;
        for (const auto& output : model.run({{"a", number(given[0]).cast(given_as)},
                                             {"b", number(given[1]).cast(given_as)}})) {
          actual.push_back(output.value.tensor().item<std::int64_t>());
        }
        Numbers expected_log;
        REQUIRE(actual == interpret(program, given, expected_log));
        REQUIRE(std::exchange(log, {}) == expected_log);
      }
    }
  }
}

}  // namespace

TEST_CASE("Random nested loops agree with a sequential interpreter", "[loops]") {
  const int threads = GENERATE(1, 2, 5);
  CAPTURE(threads);
  check_programs(Runtime({.threads = threads}), Device(), 0, 150);
}

TEST_CASE("Random nested loops agree with the interpreter on workers", "[cluster]") {
  check_programs(runtime(), Device(), 0, 30, Workers(3).addresses());
}

TEST_CASE("Random nested loops agree with the interpreter on a GPU", "[gpu]") {
  const unsigned kind = GENERATE(from_range(AnyGpu::kinds()));
  CAPTURE(kind);
  check_programs(AnyGpu(kind).runtime(), cuda, 50 * kind, 50);
}

}  // namespace troupe::test
