#include <map>
#include <set>

#include "actors/scheduler/lean_actor.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "tests/actors/stepped.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {

using namespace std::chrono_literals;

namespace {

/// Runs everything a job at a time, and shows `watch` each actor before it fires.
void step_through(const Stepped& stepped, const std::function<void(actors::LeanActor&)>& watch) {
  while (actors::Job* const job = stepped.jobs().next_job()) {
    if (auto* const actor = dynamic_cast<actors::LeanActor*>(job)) watch(*actor);
    stepped.jobs().step();
  }
}

/// Each slice is negated, and then added to a running sum.
Graph negated_sums() {
  Graph graph;
  const auto body = [&](const Symbols& slice, const Symbols& sum) {
    const Symbol next = graph.add(ops::Add{}, sum[0], graph.add(ops::Neg{}, slice[0]));
    return LoopValues{{next}, {next}};
  };
  const Symbol data = graph.input("data", DType::int64, {dynamic});
  graph.output("y", graph.foreach ({data}, {graph.constant(integers({0}))}, body).outputs[0]);
  return graph;
}

/// An endless loop inside another.
Graph endless_graph() {
  Graph graph;
  const Symbol end = number_input(graph, "end");
  const auto outer = [&](Symbol /*count*/, const Symbols& x) {
    return count_up(graph, end, x, {endless}, [&](Symbol /*count*/, const Symbols& y) {
      return LoopValues{.states = {graph.add(ops::Neg{}, y[0])}};
    });
  };
  graph.output("y", count_up(graph, end, {end}, {endless}, outer).states[0]);
  return graph;
}

}  // namespace

TEST_CASE("Each iteration in flight has its own actors, which later ones reuse", "[loops]") {
  const Stepped stepped;
  const int window = GENERATE(1, 3);
  const Model model = stepped.runtime.compile(negated_sums(), {.loop_window = window});
  std::map<std::string, std::set<caf::actor_id>> actors;
  std::map<std::string, int> firings;
  for (int request = 0; request < 2; ++request) {
    const Pending pending = model.submit({{"data", integers({1, 2, 3, 4, 5, 6, 7})}});
    step_through(stepped, [&](actors::LeanActor& actor) {
      actors[actor.name()].insert(actor.id());
      ++firings[actor.name()];
      CHECK(firings["Neg"] - firings["Add"] <= window);
    });
    CHECK(pending.wait()["y"] == integers({-1, -3, -6, -10, -15, -21, -28}).reshape({7, 1}));
  }
  CHECK(firings["Add"] == 14);
  CHECK(std::ssize(actors["Add"]) == window);
  CHECK(actors["Loop"].size() == 1);
}

TEST_CASE("A node of a later iteration runs before the earlier one has ended", "[loops]") {
  const Stepped stepped;
  stepped.runtime.compile(negated_sums(), {.loop_window = 3})
      .submit({{"data", integers({1, 2, 3})}});
  Strings order;
  step_through(stepped, [&](actors::LeanActor& actor) {
    if (const std::string name = actor.name(); name.size() == 3) order.push_back(name);
  });
  CHECK(order == Strings{"Neg", "Neg", "Neg", "Add", "Add", "Add"});
}

TEST_CASE("Step outputs are written straight into their stack", "[loops]") {
  const Stepped stepped;
  const Pending pending =
      stepped.runtime.compile(negated_sums()).submit({{"data", integers({1, 2, 3})}});
  std::vector<const std::byte*> sums;
  step_through(stepped, [&](actors::LeanActor& actor) {
    if (actor.name() == std::string("Add")) {
      sums.push_back(data_of(actor.mailbox()[0].payload().value.tensor()));
    }
  });
  const std::byte* const stack = data_of(pending.wait()["y"]);
  CHECK(sums.at(1) == stack);
  CHECK(sums.at(2) == stack + sizeof(std::int64_t));
}

TEST_CASE("A cancel or a deadline stops endless loops before their next kernel", "[loops]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(endless_graph(), {.loop_window = GENERATE(1, 4)});
  const bool cancels = GENERATE(false, true);
  const Pending pending = model.submit({{"end", number(endless)}}, {.deadline = 1s});
  for (int step = 0; step < 500; ++step) REQUIRE(stepped.jobs().step());
  cancels ? pending.cancel() : stepped.advance(1s);

  int firings = 0;
  step_through(stepped, [&](actors::LeanActor& /*actor*/) { REQUIRE(++firings < 100); });
  CHECK_THROWS_MATCHES(pending.wait(), Error,
                       Is(cancels ? ErrorCode::cancelled : ErrorCode::deadline_exceeded, ""));

  const Pending next = model.submit({{"end", number(3)}});
  stepped.settle();
  CHECK(next.wait()["y"] == number(-3));
}

TEST_CASE("Endless loops on every thread starve no request, and end with the runtime", "[loops]") {
  const int threads = GENERATE(1, 2);
  std::optional<Runtime> busy(RuntimeOptions{.threads = threads});
  const Model model = busy->compile(endless_graph());
  std::vector<Pending> loops;
  std::generate_n(std::back_inserter(loops), threads + 1,
                  [&] { return model.submit({{"end", number(endless)}}); });
  CHECK(model.run({{"end", number(5)}})["y"] == number(-5));
  CHECK_FAILS(model.run({{"end", number(endless)}}, {.deadline = 5ms}), deadline_exceeded, "");
  busy.reset();
  for (const Pending& loop : loops) CHECK_FAILS(loop.wait(), shut_down, "");
}

TEST_CASE("A loop needs memory for its window, and a stack that cannot be had is an error",
          "[loops]") {
  const Runtime limited({.threads = 2, .memory_limit = 4 << 20});
  const auto count_to_1000 = [&](bool stacks) {
    Graph graph;
    const Symbol x = graph.input("x", DType::float32, {1 << 15});
    const auto [steps, states] = count_up(
        graph, number(graph, 1000), {x}, {.max_iterations = endless, .name = "count", .pad = false},
        [&](Symbol /*count*/, const Symbols& sum) {
          const Symbol next = graph.add(ops::Sub{}, sum[0], graph.add(ops::Sign{}, sum[0]));
          return LoopValues{{next}, {next}};
        });
    graph.output("y", stacks ? steps[0] : states[0]);
    const Tensor start = evaluate(ops::Expand{}, {floats({1005}), integers({1 << 15})});
    return limited.compile(graph).run({{"x", start}})["y"].values<float>().back();
  };
  CHECK_FAILS(count_to_1000(true), out_of_memory, "count");
  CHECK(count_to_1000(false) == 5);
}

TEST_CASE("A loop edits its sequence in place, whatever else reads it", "[loops]") {
  const std::string reader = GENERATE("length", "at", "branch", "alias", "dependent");
  const bool reads_result = GENERATE(false, true);
  const int threads = GENERATE(1, 3);
  CAPTURE(reader, reads_result, threads);
  Graph graph;
  // A copy is made while the original is there, so it has another address.
  std::vector<const void*> addresses;
  const auto body = [&](Symbol count, const Symbols& states) {
    const auto length_of = [&](Symbol list) { return graph.add(ops::SequenceLength{}, list); };
    const auto read = [&](Symbol list) {
      if (reader == "at") return graph.add(ops::SequenceAt{}, list, count);
      if (reader == "alias") return length_of(graph.add(ops::Identity{}, list));
      if (reader != "branch") return length_of(list);
      return graph.cond(
          count, [&] { return Symbols{length_of(list)}; }, [&] { return Symbols{count}; })[0];
    };
    const Symbol before = read(states[0]);
    const Symbol next = graph.add(ops::SequenceInsert{}, states[0], count);
    graph.callback(
        [&](const std::vector<Value>& given) { addresses.push_back(&given[0].sequence()); },
        {next});
    LoopValues step{{reads_result ? read(next) : before}, {next}};
    // This one cannot go first, and must not make the two wait for each other.
    if (reader == "dependent") {
      const Symbol last = graph.add(ops::Sub{}, length_of(next), number(graph, 2));
      step.outputs.push_back(graph.add(ops::SequenceAt{}, states[0], last));
    }
    return step;
  };
  const Symbol first = graph.add(ops::SequenceConstruct{}, number_input(graph, "first"));
  const LoopValues loop = count_up(graph, number(graph, 50), {first}, {50}, body);
  graph.output("list", loop.states[0]);
  for (const Symbol steps : loop.outputs)
    graph.output(std::to_string(graph.outputs().size()), steps);

  const Runtime own({.threads = threads});
  const Outputs out =
      own.compile(graph, {.optimize = reader != "alias"}).run({{"first", number(7)}});
  CHECK(out.value("list").sequence().size() == 51);
  CHECK(out[1].values<std::int64_t>().back() == (reader == "at" ? 48 : reads_result ? 51 : 50));
  if (reader != "dependent") CHECK(std::ranges::count(addresses, addresses.front()) == 50);
}

}  // namespace troupe::test
