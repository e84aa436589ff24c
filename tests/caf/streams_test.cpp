#include "tests/caf/support.hpp"

namespace troupe::test {
namespace {

using messages::Delivered;
using messages::Ended;

/// Emits the sum of "x" so far, unless it is `silent`, and once more when it is flushed.
struct RunningSum : StreamProcessor {
  explicit RunningSum(Event gate) : may_start(std::move(gate)) {}

  void process(const Item& item, Emitter& out) override {
    may_start.wait();
    sum += item["x"].item<std::int64_t>();
    if (!item.contains("silent")) flush(out);
  }
  void flush(Emitter& out) override { out.emit({{"sum", number(sum)}}); }

  Event may_start;
  std::int64_t sum = 0;
};

struct Summing {
  Summing() = default;
  Summing(const Summing&) = delete;
  Summing& operator=(const Summing&) = delete;
  ~Summing() { start(); }

  void start() const {
    if (gate.query() != Event::Status::succeeded) gate.finish();
  }

  /// For a message that is answered with nothing.
  template <class Message>
  void ask(const caf::scoped_actor& sender, Message message) const {
    answer<void>(sender->request(actor, patience, std::move(message)));
  }

  auto push(const caf::scoped_actor& sender, const std::string& key, std::int64_t x,
            const RequestOptions& options = {}) const {
    return sender->request(actor, patience, messages::Push{key, {{"x", number(x)}}, options});
  }

  /// Leaves the stage stuck, its channel full, and `waiting` more pushes unanswered.
  void fill(int waiting) const {
    ask(self, messages::Open{"a"});
    for (int count = 0; count < 2; ++count) answer<std::uint64_t>(push(self, "a", 1));
    for (int count = 0; count < waiting; ++count) {
      self->send(actor, messages::Push{"a", {{"x", number(1)}}});
    }
  }

  const Event gate;
  const std::shared_ptr<Pipeline> pipeline =
      pipeline_of(runtime(), {.name = "sum",
                              .work = stages::PerStream{[gate = gate](const std::string& /*key*/) {
                                return std::make_unique<RunningSum>(gate);
                              }},
                              .channel = {.capacity = 1}});
  Application application;
  PipelineActor actor = spawn_actor(application.system, pipeline, {.max_waiting_pushes = 100});
  const caf::scoped_actor self{application.system};
};

std::int64_t next_sum(const caf::scoped_actor& owner) {
  return next_message<Delivered>(owner).outputs["sum"].item<std::int64_t>();
}

}  // namespace

TEST_CASE_METHOD(Summing, "Each owner's stream has its own state, and is flushed", "[caf]") {
  start();
  const caf::scoped_actor other(application.system);
  ask(self, messages::Open{"a"});
  ask(other, messages::Open{"b"});
  CHECK(answer<std::uint64_t>(push(self, "a", 1)) == 0);
  CHECK(answer<std::uint64_t>(push(other, "b", 10)) == 0);
  CHECK(answer<std::uint64_t>(push(self, "a", 2)) == 1);
  ask(self, messages::Close{"a"});

  CHECK(next_sum(self) == 1);
  CHECK(next_sum(self) == 3);
  const auto flushed = next_message<Delivered>(self);
  CHECK(std::tie(flushed.key, flushed.sequence, flushed.stage) == std::tuple("a", 2U, "sum"));
  CHECK(next_message<Ended>(self).end == StreamEnd::closed);
  CHECK(take_monitors(actor, self) == 0);
  CHECK(next_sum(other) == 10);

  // The key is free again, and its state is new.
  ask(self, messages::Open{"a"});
  answer<std::uint64_t>(push(self, "a", 5));
  CHECK(next_sum(self) == 5);
}

TEST_CASE_METHOD(Summing, "Only its owner may use a stream, and only while it is open", "[caf]") {
  const caf::scoped_actor other(application.system);
  CHECK_FAILS(answer<std::uint64_t>(push(self, "a", 1)), invalid_argument, "\"a\" is not open");
  fill(1);
  CHECK_FAILS(ask(other, messages::Open{"a"}), invalid_argument, "has not ended");
  CHECK_FAILS(answer<std::uint64_t>(push(other, "a", 1)), invalid_argument, "another actor");
  CHECK_FAILS(ask(other, messages::Cancel{"a"}), invalid_argument, "another actor");
  ask(self, messages::Close{"a"});
  CHECK_FAILS(answer<std::uint64_t>(push(self, "a", 1)), invalid_argument, "has been closed");
}

TEST_CASE_METHOD(Summing, "Pushes wait for room in order, though nothing is delivered", "[caf]") {
  ask(self, messages::Open{"a"});
  for (std::int64_t x = 1; x <= 50; ++x) {
    self->send(actor, messages::Push{"a", {{"x", number(x)}, {"silent", number(0)}}});
  }
  ask(self, messages::Close{"a"});
  start();
  for (std::uint64_t sequence = 0; sequence < 50; ++sequence) {
    REQUIRE(next_message<std::uint64_t>(self) == sequence);
  }
  CHECK(next_sum(self) == 1275);
  CHECK(next_message<Ended>(self).end == StreamEnd::closed);
}

TEST_CASE_METHOD(Summing, "A push that waits is answered when it cannot go on", "[caf]") {
  SECTION("too many wait") {
    fill(100);
    CHECK_FAILS(answer<std::uint64_t>(push(self, "a", 1)), overloaded, "max_waiting_pushes of 100");
  }
  SECTION("its deadline passes") {
    fill(0);
    CHECK_FAILS(answer<std::uint64_t>(push(self, "a", 1, {20ms})), deadline_exceeded, "room");
  }
  SECTION("the stream is cancelled") {
    fill(0);
    const auto response = push(self, "a", 1);
    ask(self, messages::Cancel{"a"});
    CHECK_FAILS(answer<std::uint64_t>(response), cancelled, "cancelled");
    start();
    for (std::uint64_t sequence = 0; sequence < 2; ++sequence) {
      const auto report = next_message<Delivered>(self);
      CHECK(report.sequence == sequence);
      CHECK((report.error == ErrorCode::cancelled));
    }
    CHECK(next_message<Ended>(self).end == StreamEnd::cancelled);
  }
  SECTION("the actor exits") {
    fill(0);
    const auto response = push(self, "a", 1);
    self->send_exit(actor, caf::exit_reason::user_shutdown);
    CHECK_FAILS(answer<std::uint64_t>(response), cancelled, "the actor has exited");
    CHECK(next_message<Ended>(self).end == StreamEnd::cancelled);
    CHECK_FALSE(pipeline->find("a"));
  }
}

TEST_CASE_METHOD(Summing, "An owner's exit cancels its streams and no others", "[caf]") {
  ask(self, messages::Open{"a"});
  {
    const caf::scoped_actor other(application.system);
    ask(other, messages::Open{"b"});
    ask(other, messages::Open{"c"});
    answer<std::uint64_t>(push(other, "b", 7));
  }
  CHECK(eventually([&] { return !pipeline->find("b") && !pipeline->find("c"); }));
  CHECK(pipeline->find("a"));

  // What the old stream still reports does not reach the owner of a new one.
  ask(self, messages::Open{"b"});
  start();
  answer<std::uint64_t>(push(self, "b", 1));
  CHECK(next_sum(self) == 1);
}

TEST_CASE_METHOD(Summing, "A stream's options reach the pipeline", "[caf]") {
  start();
  ask(self, messages::Open{.key = "idle", .idle_timeout = 10ms});
  CHECK(next_message<Ended>(self).end == StreamEnd::idle);

  ask(self, messages::Open{.key = "strict", .ends_on_failure = true});
  answer<std::uint64_t>(self->request(actor, patience, messages::Push{"strict", steps(1)}));
  CHECK_FAILS(rethrow(next_message<Delivered>(self).error), invalid_argument, "sum");
  CHECK(next_message<Ended>(self).end == StreamEnd::failed);
}

TEST_CASE_METHOD(Summing, "The actor outlasts its streams, and then exits", "[caf]") {
  fill(0);
  self->monitor(actor);
  caf::error reason;
  if (GENERATE(false, true)) {
    start();
    pipeline->close_and_wait();
  } else {
    ask(self, messages::Close{"a"});
    actor = nullptr;
    reason = caf::exit_reason::unreachable;
    start();
  }
  for (const std::int64_t sum : {1, 2, 2}) CHECK(next_sum(self) == sum);
  CHECK(next_message<Ended>(self).end == StreamEnd::closed);
  CHECK((next_message<caf::down_msg>(self).reason == reason));
}

}  // namespace troupe::test
