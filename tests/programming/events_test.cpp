#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/support/programming.hpp"

namespace troupe::test {

using Catch::Matchers::ContainsSubstring;
using enum Event::Status;

TEST_CASE("An event is recorded once, and finished once", "[events]") {
  const Event event;
  CHECK(event.query() == initialized);
  if (GENERATE(true, false)) {
    event.record();
    CHECK(event.query() == scheduled);
    CHECK_FAILS(event.record(), invalid_argument, "has been recorded already");
  }
  event.finish();
  event.record("ignored");
  CHECK(event.wait() == succeeded);
  CHECK(event.message() == "No error");
  CHECK_FAILS(event.finish(), invalid_argument, "has succeeded already");
}

TEST_CASE("A failed event keeps its first message, and throws nothing", "[events]") {
  const Warnings warnings;
  const Event event;
  if (GENERATE(true, false)) {
    event.record("no disk");
  } else {
    event.finish("no disk");
  }
  event.record();
  CHECK(warnings.take().empty());
  event.finish();
  CHECK_THAT(warnings.take().at(0), ContainsSubstring("finished after it had failed"));
  CHECK(event.wait() == failed);
  CHECK(event.message() == "no disk");
}

TEST_CASE("Waiting for an event blocks until another thread finishes it", "[events]") {
  const Event event;
  int result = 0;
  const std::jthread worker([&] {
    event.record();
    result = 7;
    event.finish();
  });
  CHECK(event.wait() == succeeded);
  CHECK(result == 7);
}

TEST_CASE("Callbacks run when an event ends, or at once, unless it is reset", "[events]") {
  const Warnings warnings;
  const Journal calls;
  const Event event;
  const auto note = [calls](const Event& ended) { calls.add(ended.message()); };
  event.then([](const Event&) { throw std::runtime_error("careless"); });
  event.then(note);
  event.record();
  CHECK(calls.take().empty());
  event.finish("broken");
  event.then(note);
  CHECK(calls.take() == Strings{"broken", "broken"});
  CHECK_THAT(warnings.take().at(0), ContainsSubstring("careless"));

  event.reset();
  CHECK(event.query() == initialized);
  CHECK(event.message() == "No error");
  event.then(note);
  event.reset();
  event.finish();
  CHECK(calls.take().empty());
}

TEST_CASE("A request has an event", "[events]") {
  const Event gate;
  const Model model = runtime().compile(graph_of(held_until(gate)));
  const Event good = model.submit({{"x", floats({1})}}).event();
  CHECK(good.query() == scheduled);
  gate.finish();
  CHECK(good.wait() == succeeded);

  const Event bad = model.submit({}).event();
  CHECK(bad.wait() == failed);
  CHECK_THAT(bad.message(), ContainsSubstring(R"(input "x" is missing)"));
}

}  // namespace troupe::test
