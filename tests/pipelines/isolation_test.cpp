// No stream sees another's state, or waits for another's slow code.

#include <future>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

class RunningTotal final : public CustomOperator {
  void forward(ForwardCall& call) override {
    call.output().edit<float>()[0] = total_ += call.argument().item<float>();
  }

  float total_ = 0;
};

Graph running_total(bool in_object) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, 1});
  const auto create = [](Device, const auto&) { return std::make_unique<RunningTotal>(); };
  const auto add = [](ForwardCall& call) {
    call.output().edit<float>()[0] = call.state().edit<float>()[0] += call.argument().item<float>();
  };
  graph.output("y", in_object ? graph.add(custom({.create = create}), x)
                              : graph.add(custom({.auxiliary_states = {"total"}, .forward = add}),
                                          x, graph.constant(floats({0}))));
  return graph;
}

}  // namespace

TEST_CASE("Each stream has its own state of a custom operator, unless the stage shares it",
          "[pipelines]") {
  const bool shares = GENERATE(false, true);
  const Stepped stepped;
  const Pipeline pipeline(stepped.runtime,
                          {{"m", stages::Infer{.model = running_total(GENERATE(false, true)),
                                               .batching = {.max_size = GENERATE(1U, 4U)},
                                               .shares_state = shares}}});
  const Journal journal;
  const PipelineStream first = pipeline.open("first", into(journal));
  const PipelineStream second = pipeline.open("second", into(journal));
  for (int round = 0; round < 2; ++round) {
    first.push(number(100));
    second.push(number(1));
    stepped.settle();
  }
  CHECK(journal.take() == (shares ? Strings{"0: 100", "0: 101", "1: 201", "1: 202"}
                                  : Strings{"0: 100", "0: 1", "1: 200", "1: 2"}));
  const Pending request = pipeline.submit(number(5));
  stepped.settle();
  CHECK(number_in(request.wait(), "y") == (shares ? 207 : 5));
}

TEST_CASE("Any number of slow callbacks or functions hold up no other stream, and no deadline",
          "[pipelines]") {
  constexpr int slow_streams = 150;
  const bool is_in_callback = GENERATE(true, false);
  std::promise<void> release;
  // The runtime is not told of this wait.
  const std::shared_future<void> released = release.get_future();
  const stages::Map work{[&](const Item& item) {
    if (!is_in_callback && number_in(item) < 0) released.wait();
    return item;
  }};
  const Runtime own({.threads = 2});
  const Pipeline pipeline(own, {{"s", work}});
  for (int stream = 0; stream < slow_streams; ++stream) {
    pipeline.open(std::to_string(stream), {.on_result = [&](const Delivery&) { released.wait(); }})
        .push(number(-1));
  }
  CHECK(through(pipeline, {1, 2}) == Strings{"0: 1", "1: 2"});
  CHECK_FAILS(pipeline.submit(number(1), {.deadline = 0ms}).wait(), deadline_exceeded, "deadline");
  release.set_value();
}

TEST_CASE("The latest item waits where it can be replaced until later stages are ready",
          "[pipelines]") {
  const bool is_first = GENERATE(false, true);
  const Stepped stepped({.threads = 2});
  std::vector<Event> detecting;
  Graph graph;
  graph.output("y", graph.add(custom({.forward =
                                          [&](ForwardCall& call) {
                                            call.output().assign(call.argument());
                                            detecting.push_back(call.finish_later());
                                          }}),
                              graph.input("x", DType::float32, {1, 1})));
  std::vector<Stage> all{{"decode", scale(1)}, {"detect", stages::Infer{graph}}};
  if (is_first) all.erase(all.begin());
  all.front().channel.overload = Overload::keep_latest;
  const Pipeline pipeline(stepped.runtime, all);
  const Journal journal;
  const PipelineStream stream = pipeline.open("camera", into(journal));
  for (const int frame : {1, 2, 3, 4}) {
    stream.push(number(frame));
    stepped.settle();
  }
  while (!detecting.empty()) {
    for (const Event& event : std::exchange(detecting, {})) event.finish();
    stepped.settle();
  }
  CHECK(journal.take() == Strings{"0: 1", "1: dropped", "2: dropped", "3: 4"});
}

}  // namespace troupe::test
