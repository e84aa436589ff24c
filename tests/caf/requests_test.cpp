#include "tests/caf/support.hpp"

namespace troupe::test {
namespace {

struct Served {
  std::uint64_t in_flight() const { return runtime.counters().requests_in_flight; }

  Runtime runtime{{.threads = 2}};
  Application application;
  ModelActor actor = spawn_actor(application.system, runtime, runtime.compile(stepper()));
  caf::scoped_actor self{application.system};
};

}  // namespace

TEST_CASE_METHOD(Served, "A model's actor answers with outputs or with Troupe's error", "[caf]") {
  CHECK(answer(self->request(actor, patience, steps(3)))["y"] == number(-1));
  CHECK_FAILS(answer(self->request(actor, patience, Inputs{{"stairs", number(1)}})),
              invalid_argument, "stairs");
  CHECK_FAILS(answer(self->request(actor, patience, steps(endless), RequestOptions{20ms})),
              deadline_exceeded, "deadline");
  CHECK(answer(self->request(actor, patience, steps(2)))["y"] == number(1));
}

TEST_CASE("Errors keep their code and message as CAF's errors", "[caf]") {
  const Application application;
  // The first code is 0, which is CAF's for success.
  const caf::error error = make_error(Error(ErrorCode::invalid_argument, "no such input"));
  CHECK(static_cast<bool>(error));
  CHECK((error == ErrorCode::invalid_argument));
  CHECK((error != ErrorCode::cancelled));
  CHECK(application.system.render(error) == "invalid_argument: no such input");
  CHECK_FAILS(rethrow(error), invalid_argument, "no such input");
  CHECK_FALSE(error_of(caf::sec::request_timeout));
  CHECK_FALSE(error_of({}));
}

TEST_CASE_METHOD(Served, "An endless request holds up neither the actor nor CAF's thread",
                 "[caf]") {
  self->send(actor, steps(endless));
  CHECK(answer(self->request(actor, patience, steps(4)))["y"] == number(1));
  CHECK(in_flight() == 1);
}

TEST_CASE_METHOD(Served, "A requester's exit cancels its requests and no others", "[caf]") {
  self->send(actor, steps(endless));
  {
    const caf::scoped_actor other(application.system);
    other->send(actor, steps(endless));
    other->send(actor, steps(endless));
    REQUIRE(eventually([&] { return in_flight() == 3; }));
  }
  CHECK(eventually([&] { return runtime.counters().requests_failed == 2; }));
  answer(self->request(actor, patience, steps(1)));
  CHECK(in_flight() == 1);
}

TEST_CASE_METHOD(Served, "A requester has one monitor, and only while it waits", "[caf]") {
  for (int round = 0; round < 3; ++round) answer(self->request(actor, patience, steps(1)));
  CHECK(take_monitors(actor, self) == 0);

  for (int round = 0; round < 3; ++round) self->send(actor, steps(endless));
  answer(self->request(actor, patience, steps(1)));
  const bool has_exited = GENERATE(false, true);
  if (has_exited) {
    self->send_exit(actor, caf::exit_reason::kill);
    self->wait_for(actor);
  }
  CHECK(take_monitors(actor, self) == (has_exited ? 0 : 1));
  self->send_exit(actor, caf::exit_reason::kill);
}

TEST_CASE_METHOD(Served, "The actor's exit cancels and answers what is outstanding", "[caf]") {
  const caf::error reason = GENERATE(caf::exit_reason::user_shutdown, caf::exit_reason::kill);
  self->monitor(actor);
  const auto response = self->request(actor, patience, steps(endless));
  REQUIRE(eventually([&] { return in_flight() == 1; }));
  self->send_exit(actor, reason);
  CHECK_FAILS(answer(response), cancelled, "the actor has exited");
  CHECK((next_message<caf::down_msg>(self).reason == reason));
  CHECK(eventually([&] { return in_flight() == 0; }));
}

TEST_CASE_METHOD(Served, "A requester that did not expect its answer does not end the actor",
                 "[caf]") {
  const auto careless = [](caf::event_based_actor* sender,
                           const ModelActor& model) -> caf::behavior {
    sender->set_default_handler(caf::drop);
    sender->send(model, steps(1));
    return {[=](const Outputs& /*outputs*/) -> caf::error {
      sender->quit();
      return caf::sec::unexpected_message;
    }};
  };
  // CAF dereferences a null pointer if it spawns a function with no arguments.
  self->wait_for(application.system.spawn(careless, actor));
  CHECK(answer(self->request(actor, patience, steps(1)))["y"] == number(-1));
}

TEST_CASE("The actor exits with shut_down when its runtime is destroyed", "[caf]") {
  Application application;
  std::optional<Runtime> runtime(std::in_place);
  const Model model = runtime->compile(stepper());
  ModelActor actor;
  if (GENERATE(false, true)) {
    actor = spawn_actor(application.system, *runtime, model);
  } else {
    actor = spawn_actor(application.system, pipeline_of(*runtime, {"run", stages::Infer{model}}));
  }
  const caf::scoped_actor self(application.system);
  self->monitor(actor);
  SECTION("while it is idle") { runtime.reset(); }
  SECTION("with a request") {
    const auto response = self->request(actor, patience, steps(endless));
    REQUIRE(eventually([&] { return runtime->counters().requests_in_flight == 1; }));
    runtime.reset();
    CHECK_FAILS(answer(response), shut_down, "shut down");
  }
  CHECK((next_message<caf::down_msg>(self).reason == ErrorCode::shut_down));
}

TEST_CASE("The application's system may end while a stage still runs", "[caf]") {
  const Event started;
  const Event may_return;
  auto witness = std::make_shared<int>();
  const std::weak_ptr<int> pipeline_lives = witness;
  const Runtime runtime({.threads = 2});
  {
    Application application;
    stages::Map hold{[=, kept = std::move(witness)](const Item& item) {
      started.finish();
      may_return.wait();
      return item;
    }};
    const PipelineActor actor =
        spawn_actor(application.system, pipeline_of(runtime, {"hold", std::move(hold)}));
    const caf::scoped_actor self(application.system);
    self->send(actor, steps(1));
    started.wait();
  }
  CHECK_FALSE(pipeline_lives.expired());
  may_return.finish();
  CHECK(eventually([&] { return pipeline_lives.expired(); }));
}

TEST_CASE("Actors and runtimes can end in either order under load", "[caf]") {
  for (int round = 0; round < 40; ++round) {
    std::optional<Runtime> runtime(RuntimeOptions{.threads = 2});
    Application application;
    const ModelActor actor = spawn_actor(application.system, *runtime, runtime->compile(stepper()));
    const caf::scoped_actor self(application.system);
    for (int request = 0; request < 50; ++request) self->send(actor, steps(10L * request));
    CHECK(answer(self->request(actor, patience, steps(1)))["y"] == number(-1));
    if (round % 2 == 0) runtime.reset();
  }
}

TEST_CASE("Tensors cross in one process without a copy, and stages stay off CAF's thread",
          "[caf]") {
  Application application;
  std::thread::id of_caf;
  std::thread::id of_stage;
  const stages::Map note{[&](const Item& item) {
    of_stage = std::this_thread::get_id();
    return item;
  }};
  const PipelineActor actor =
      spawn_actor(application.system, pipeline_of(runtime(), {"note", note}));
  const caf::scoped_actor self(application.system);
  self->wait_for(
      application.system.spawn([](caf::event_based_actor* /*self*/,
                                  std::thread::id* id) { *id = std::this_thread::get_id(); },
                               &of_caf));

  const Tensor x = random({100, 100});
  const Outputs outputs = answer(self->request(actor, patience, Item{{"x", x}}));
  CHECK(outputs["x"].address() == x.address());
  CHECK(of_stage != of_caf);
}

TEST_CASE("A pipeline's limits reach the requester", "[caf]") {
  Application application;
  const auto pipeline = pipeline_of(runtime(), {"run", stages::Infer{stepper()}},
                                    {.max_streams = 1, .max_requests = 1});
  const PipelineActor actor = spawn_actor(application.system, pipeline);
  CHECK_FAILS(spawn_actor(application.system, pipeline), overloaded, "max_streams");
  CHECK_FAILS(spawn_actor(application.system, nullptr), invalid_argument, "null");

  const caf::scoped_actor self(application.system);
  const PipelineRequestOptions options{.deadline = 20ms, .priority = 1};
  CHECK_FAILS(answer(self->request(actor, patience, steps(endless), options)), deadline_exceeded,
              "deadline");
  self->send(actor, steps(endless));
  CHECK_FAILS(answer(self->request(actor, patience, steps(1))), overloaded, "max_requests");
}

}  // namespace troupe::test
