#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "tests/support/loops.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using nlohmann::json;

class Diarist : public Observer {
 public:
  explicit Diarist(Journal journal, std::string initial = "")
      : journal_(std::move(journal)), initial_(std::move(initial)) {}

  void start(const Activity& activity) override { note("start ", activity); }
  void stop(const Activity& activity) override {
    note(activity.error != nullptr ? "fail " : "stop ", activity);
  }

 private:
  void note(const char* what, const Activity& activity) const {
    journal_.add(initial_ + what + std::string(activity.path) + std::string(activity.name));
  }

  Journal journal_;
  std::string initial_;
};

/// Picks from a table for each of the input "indices", in a loop named "loop".
Graph picking() {
  Graph graph("g");
  const Symbol indices = graph.input("indices", DType::int64, {dynamic});
  const auto body = [&](const Symbols& index, const Symbols&) {
    return LoopValues{{pick(graph, index[0])}};
  };
  graph.output("y", graph.foreach ({indices}, {}, body, {.name = "loop", .window = 1}).outputs[0]);
  return graph;
}

/// The events of a trace of `work`, by their phase.
std::map<std::string, std::vector<json>> traced(const Runtime& home,
                                                const std::function<void()>& work) {
  const auto trace = std::make_shared<Trace>();
  const ObserverHandle handle = home.attach(trace);
  work();
  home.detach(handle);
  const Scratch scratch;
  trace->write(scratch / "trace.json");
  std::map<std::string, std::vector<json>> events;
  const json file = json::parse(scratch.read("trace.json"));
  for (const json& event : file.at("traceEvents")) events[event.at("ph")].push_back(event);
  return events;
}

}  // namespace

TEST_CASE("Observers start and stop in the order in which they were attached", "[observers]") {
  const Journal journal;
  const Model model = runtime().compile(
      graph_of(custom({.forward = [journal](ForwardCall&) { journal.add("kernel"); }})));
  model.attach(std::make_shared<Diarist>(journal));
  model.attach(std::make_shared<Diarist>(journal, "a "), "n");
  model.attach(std::make_shared<Diarist>(journal, "b "), "n");
  y_for(model, floats({1}));
  CHECK(journal.take() ==
        Strings{"start g", "a start n", "b start n", "kernel", "a stop n", "b stop n", "stop g"});
}

TEST_CASE("An observer is stopped on failure too, and follows a node into loops", "[observers]") {
  const Journal journal;
  const Model model = runtime().compile(picking());
  model.attach(std::make_shared<Diarist>(journal));
  model.attach(std::make_shared<Diarist>(journal), "pick");
  CHECK_FAILS(model.run({{"indices", integers({0, 3})}}), invalid_argument, "index 3");
  CHECK(journal.take() == Strings{"start g", "start loop[0]/pick", "stop loop[0]/pick",
                                  "start loop[1]/pick", "fail loop[1]/pick", "fail g"});
}

TEST_CASE("A node that was fused away can be observed", "[observers]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  graph.output("y", graph.add(ops::Mul{}, x, Operator("Sigmoid")(x).add_to(graph, "inner")[0]));
  const Model model = runtime().compile(graph);
  REQUIRE(model.actors().size() == 1);
  const Journal journal;
  model.attach(std::make_shared<Diarist>(journal), "inner");
  CHECK(y_for(model, floats({64})) == floats({64}));
  CHECK(journal.take() == Strings{"start inner", "stop inner"});
  CHECK_FAILS(model.attach(std::make_shared<Observer>(), "iner"), invalid_argument,
              R"(there is no node "iner"; did you mean "inner"?)");
}

TEST_CASE("Detaching gives an observer back, once", "[observers]") {
  const Journal journal;
  const auto observer = std::make_shared<Diarist>(journal);
  const Model model = runtime().compile(graph_of(ops::Neg{}));
  const ObserverHandle handle = model.attach(observer);
  CHECK(runtime().detach(handle) == nullptr);
  CHECK(model.detach(handle) == observer);
  CHECK(model.detach(handle) == nullptr);
  y_for(model, floats({1}));
  CHECK(journal.take().empty());
  CHECK_FAILS(model.attach(nullptr), invalid_argument, "null");
}

TEST_CASE("What an observer throws is a warning", "[observers]") {
  struct Careless : Observer {
    void start(const Activity& /*activity*/) override { throw std::runtime_error("early"); }
    void stop(const Activity& /*activity*/) override { throw std::runtime_error("late"); }
  };
  const Warnings warnings;
  const Journal journal;
  const Model model = runtime().compile(graph_of(ops::Neg{}));
  model.attach(std::make_shared<Careless>(), "n");
  model.attach(std::make_shared<Diarist>(journal), "n");
  CHECK(y_for(model, floats({1})) == floats({-1}));
  CHECK(journal.take().size() == 2);
  const Strings said = warnings.take();
  CHECK_THAT(said.at(0), ContainsSubstring("early"));
  CHECK_THAT(said.at(1), ContainsSubstring("late"));
}

TEST_CASE("A profile counts each operator's calls, in models and imperative calls", "[observers]") {
  using namespace std::chrono_literals;
  const Runtime own({.threads = 1});
  const auto profile = std::make_shared<Profile>();
  own.attach(profile);
  own.compile(picking()).run({{"indices", integers({0, 1, 2})}});
  const ops::Custom nap =
      custom({.forward = [](ForwardCall&) { std::this_thread::sleep_for(2ms); }});
  invoke(nap, own.array(floats({1}))).wait();
  own.wait_all();

  std::map<std::string, Profile::Row> rows;
  for (const Profile::Row& row : profile->operators()) rows[row.op] = row;
  CHECK(rows["Gather"].calls == 3);
  CHECK(rows[nap.op_type].calls == 1);
  CHECK(rows[nap.op_type].running >= 2ms);
  CHECK(profile->requests().calls == 2);
}

TEST_CASE("A trace has a track per thread, a slice per node and an arrow per message", "[trace]") {
  const Runtime own({.threads = 2});
  const std::string odd = "a \"quoted\"\\\n\x01 <b>é";
  Graph graph("g");
  const Symbol x = graph.input("x", DType::float32, {1});
  const Symbol first = Operator("Neg")(x).add_to(graph, odd)[0];
  const Symbol second = Operator("Exp")(first).add_to(graph, "not \xff UTF-8")[0];
  graph.output("y", Operator("Add")(first, second).add_to(graph, "sum")[0]);
  const Model model = own.compile(graph, {.optimize = false});
  auto events = traced(own, [&] { y_for(model, floats({1})); });

  std::set<json> tracks;
  for (const json& event : events["M"]) {
    if (event.at("name") == "thread_name") tracks.insert(event.at("tid"));
  }
  std::map<std::string, std::string> nodes;
  for (const json& slice : events["X"]) {
    CHECK(tracks.contains(slice.at("tid")));
    if (slice.at("cat") != "mark") nodes[slice.at("cat")] = slice.at("name");
  }
  CHECK(nodes == std::map<std::string, std::string>{
                     {"Neg", odd}, {"Exp", "not \uFFFD UTF-8"}, {"Add", "sum"}});
  CHECK(events["b"].size() == 1);
  CHECK(events["e"].size() == 1);

  // One from the request, three between nodes, and one back.
  REQUIRE(events["s"].size() == 5);
  REQUIRE(events["f"].size() == 5);
  for (std::size_t arrow = 0; arrow < 5; ++arrow) {
    CHECK(events["s"][arrow].at("id") == events["f"][arrow].at("id"));
    CHECK(events["s"][arrow].at("ts") <= events["f"][arrow].at("ts"));
  }
}

TEST_CASE("A trace shows where in a loop a node failed", "[trace]") {
  const Runtime own({.threads = 1});
  const Model model = own.compile(picking());
  auto events = traced(own, [&] { CHECK_THROWS(model.run({{"indices", integers({0, 3})}})); });
  std::vector<json> picks;
  for (const json& slice : events["X"]) {
    if (slice.at("name") == "pick") picks.push_back(slice.at("args"));
  }
  REQUIRE(picks.size() == 2);
  CHECK_FALSE(picks[0].contains("error"));
  CHECK(picks[1].at("path") == "loop[1]/");
  CHECK_THAT(picks[1].at("error"), ContainsSubstring("index 3"));
}

TEST_CASE("A trace that is full says so, and one that cannot be written too", "[trace]") {
  const Warnings warnings;
  const Runtime own({.threads = 1});
  const auto trace = std::make_shared<Trace>(2);
  own.attach(trace);
  own.compile(picking()).run({{"indices", integers({0, 1, 2})}});
  const Scratch scratch;
  trace->write(scratch / "trace.json");
  const Strings said = warnings.take();
  REQUIRE(said.size() == 1);
  CHECK_THAT(said[0], ContainsSubstring("the trace is full"));
  CHECK(json::accept(scratch.read("trace.json")));
  CHECK_FAILS(trace->write(scratch / "no/trace.json"), io, "no/trace.json");
}

}  // namespace troupe::test
