#pragma once

#include <caf/all.hpp>
#include <caf/default_attachable.hpp>
#include <caf/io/middleman.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/support/loops.hpp"
#include "troupe/caf.hpp"

namespace troupe::test {

using namespace std::chrono_literals;

inline constexpr auto patience = 60s;

/// An application's system. Its one thread would stall every test if an actor blocked it.
struct Application {
  struct Config : caf::actor_system_config {
    Config() {
      set("scheduler.max-threads", 1);
      load<caf::io::middleman>();
      troupe::add_message_types(*this);
    }
  };

  /// The same actor, reached over loopback from this system.
  template <class Handle>
  Handle reach(const Handle& actor) {
    const auto port = actor.home_system().middleman().publish(actor, 0, "127.0.0.1");
    REQUIRE(port);
    const auto remote = system.middleman().remote_actor<Handle>("127.0.0.1", *port);
    REQUIRE(remote);
    REQUIRE(remote->node() != system.node());
    return *remote;
  }

  Config config;
  caf::actor_system system{config};
};

/// Ends an actor that a middleman would keep alive.
struct ExitGuard {
  template <class Handle>
  explicit ExitGuard(const Handle& handle) : actor(caf::actor_cast<caf::actor>(handle)) {}
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard() { caf::anon_send_exit(actor, caf::exit_reason::user_shutdown); }

  caf::actor actor;
};

/// Throws it as Troupe's, unless it is no error.
inline void rethrow(const caf::error& error) {
  if (error) throw error_of(error).value_or(Error(ErrorCode::internal, to_string(error)));
}

/// Waits for the answer to a request, and throws its error.
template <class T = Outputs, class Response>
T answer(Response response) {
  caf::error failure;
  const auto fail = [&](const caf::error& error) { failure = error; };
  if constexpr (std::is_void_v<T>) {
    response.receive([] {}, fail);
    rethrow(failure);
  } else {
    T result{};
    response.receive([&](const T& value) { result = value; }, fail);
    rethrow(failure);
    return result;
  }
}

template <class T>
T next_message(const caf::scoped_actor& self) {
  T result{};
  self->receive([&](const T& message) { result = message; },
                caf::after(patience) >> [] { FAIL("no message came"); });
  return result;
}

/// Takes away the monitors that `observer` has on `observed`, and counts them.
template <class Handle>
std::size_t take_monitors(const Handle& observer, const caf::scoped_actor& observed) {
  const caf::default_attachable::observe_token token{observer.address(),
                                                     caf::default_attachable::monitor};
  return observed->detach(token);
}

/// Gives "y", which is -1 to the power of "steps", a step at a time.
inline Graph stepper() {
  Graph graph;
  const auto negate = [&](Symbol /*count*/, const Symbols& y) {
    return LoopValues{.states = {graph.add(ops::Neg{}, y[0])}};
  };
  const Symbol steps = number_input(graph, "steps");
  graph.output("y", count_up(graph, steps, {number(graph, 1)}, {endless}, negate).states[0]);
  return graph;
}

inline Inputs steps(std::int64_t count) { return {{"steps", number(count)}}; }

inline std::shared_ptr<Pipeline> pipeline_of(const Runtime& runtime, Stage stage,
                                             const PipelineOptions& options = {}) {
  return std::make_shared<Pipeline>(runtime, std::vector{std::move(stage)}, options);
}

inline Stage echo() {
  return {"echo", stages::Map{[](const Item& item) { return item; }}};
}

}  // namespace troupe::test
