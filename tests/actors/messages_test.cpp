#include <caf/actor_cast.hpp>
#include <map>
#include <set>

#include "actors/scheduler/lean_actor.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "tests/actors/stepped.hpp"

namespace troupe::test {
namespace {

/// What an actor found in its mailbox when it was resumed.
struct Mail {
  caf::actor_id receiver;
  Strings senders;
  std::vector<Payload> payloads;
};

/// Runs a request to its end a job at a time, and reads each actor's mailbox as CAF presents it.
std::map<std::string, Mail> watch_mail(const Stepped& stepped) {
  std::map<std::string, Mail> mail;
  while (actors::Job* const job = stepped.jobs().next_job()) {
    if (auto* const actor = dynamic_cast<actors::LeanActor*>(job)) {
      REQUIRE_FALSE(mail.contains(actor->name()));
      Mail& entry = mail[actor->name()];
      entry.receiver = actor->id();
      for (const caf::mailbox_element& message : actor->mailbox()) {
        entry.senders.emplace_back(
            message.sender ? caf::actor_cast<caf::monitorable_actor*>(message.sender)->name()
                           : "request");
        REQUIRE(message.content().match_elements<Payload>());
        entry.payloads.push_back(message.content().get_as<Payload>(0));
      }
    }
    stepped.jobs().step();
  }
  return mail;
}

/// `(-x) * |x|`
Graph diamond() {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  const Symbol negated = graph.add(ops::Neg{}, x);
  graph.output("y", graph.add(ops::Mul{}, negated, graph.add(ops::Abs{}, x)));
  return graph;
}

}  // namespace

TEST_CASE("Every node of a run is a CAF actor that gets its inputs as messages", "[actors]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(diamond());
  const Tensor x = floats({-2, 3});
  const Pending pending = model.submit({{"x", x}});
  CHECK_FALSE(pending.done());

  const std::map<std::string, Mail> mail = watch_mail(stepped);
  REQUIRE(mail.size() == model.actors().size() + 1);
  CHECK(mail.at("Neg").senders == Strings{"request"});
  CHECK(mail.at("Abs").senders == Strings{"request"});
  CHECK(mail.at("Mul").senders == Strings{"Neg", "Abs"});
  CHECK(mail.at("Mul").payloads[0].value.tensor() == floats({2, -3}));
  CHECK(mail.at("Mul").payloads[1].value.tensor() == floats({2, 3}));
  CHECK(mail.at("sink").senders == Strings{"Mul", "request"});

  // Nothing is copied on the way in or out.
  CHECK(data_of(mail.at("Neg").payloads[0].value.tensor()) == data_of(x));
  CHECK(data_of(mail.at("sink").payloads[0].value.tensor()) == data_of(pending.wait()["y"]));
  CHECK(pending.wait()["y"] == floats({4, -9}));
}

TEST_CASE("A frame is reused, and requests in flight together have a frame each", "[actors]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(diamond());
  const auto actor_of_one_run = [&] {
    model.submit({{"x", floats({1})}});
    return watch_mail(stepped).at("Mul").receiver;
  };
  CHECK(actor_of_one_run() == actor_of_one_run());

  const Pending first = model.submit({{"x", floats({2})}});
  const Pending second = model.submit({{"x", floats({3, 4})}});
  std::set<const actors::Job*> resumed;
  while (const actors::Job* const job = stepped.jobs().next_job()) {
    resumed.insert(job);
    stepped.jobs().step();
  }
  CHECK(resumed.size() == 10);  // Twice the request, three nodes and the sink.
  CHECK(first.wait()["y"] == floats({-4}));
  CHECK(second.wait()["y"] == floats({-9, -16}));
}

TEST_CASE("A failure travels as a message, and touches no other request", "[actors]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(lookup_graph());
  model.submit(id(7));
  const std::map<std::string, Mail> mail = watch_mail(stepped);
  REQUIRE(mail.at("Neg").payloads[0].failure != nullptr);
  CHECK(mail.at("sink").payloads[0].failure == mail.at("Neg").payloads[0].failure);

  const std::vector requests{model.submit(id(1)), model.submit(id(3)), model.submit(id(2))};
  stepped.settle();
  CHECK(requests[0].wait()["rows"] == floats({10}));
  CHECK_FAILS(requests[1].wait(), invalid_argument, "index 3");
  CHECK(requests[2].wait()["rows"] == floats({20}));
}

TEST_CASE("After a cancel, the remaining nodes are skipped", "[actors]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(lookup_graph());
  const Pending pending = model.submit(id(7));
  stepped.jobs().step();
  pending.cancel();
  CHECK_FALSE(pending.done());

  // Had Gather run, it would have failed.
  CHECK(watch_mail(stepped).at("Neg").payloads[0].skipped);
  CHECK_FAILS(pending.wait(), cancelled, "cancelled");
}

TEST_CASE("Only a sole owner's tensor is overwritten", "[actors]") {
  Graph graph;
  graph.output("y", graph.add(ops::Neg{}, graph.input("x", DType::float32, {1})));
  const Model model = runtime().compile(graph);

  const Tensor kept = floats({1});
  CHECK(model.run({{"x", kept}})["y"] == floats({-1}));
  CHECK(kept == floats({1}));

  Inputs given_away;
  given_away.add("x", floats({1}));
  const std::byte* const address = data_of(given_away["x"]);
  const Outputs outputs = model.run(std::move(given_away));
  CHECK(data_of(outputs["y"]) == address);
}

TEST_CASE("Wrapped memory is let go before the request ends, and no output points into it",
          "[actors]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2});
  graph.input("unread", DType::float32, {2});
  graph.output("same", graph.add(ops::Unsqueeze{}, x, graph.constant(integers({0}))));
  const auto memory = std::make_shared<std::vector<float>>(2, 5.0F);
  Inputs inputs;
  for (const char* const name : {"x", "unread"})
    inputs.add(name, Tensor::wrap<float>({2}, memory->data(), memory));

  const Outputs outputs = runtime().compile(graph).submit(std::move(inputs)).wait();
  CHECK(memory.use_count() == 1);
  memory->assign(2, 0);
  CHECK(outputs["same"] == floats({1, 2}, {5, 5}));
}

}  // namespace troupe::test
