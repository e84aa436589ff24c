#include "tests/cluster/operators.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>

#include "troupe/custom.hpp"

namespace troupe::test {
namespace {

void nap(ForwardCall& call, const Parameters& parameters) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::milliseconds(std::stoi(parameters.at("ms")));
  while (Clock::now() < end) {
    if (call.is_stopped()) throw std::runtime_error("it was woken");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  call.output().assign(call.argument());
}

void spin(ForwardCall& call, const Parameters& parameters) {
  using Clock = std::chrono::steady_clock;
  int slow_process = 0;
  std::ifstream(parameters.at("slow")) >> slow_process;
  const auto end = Clock::now() + std::chrono::milliseconds(slow_process == getpid() ? 8 : 2);
  while (Clock::now() < end) std::this_thread::yield();
  call.output().assign(call.argument());
}

CustomProperties giving_a_number(std::function<std::int64_t(ForwardCall&)> number) {
  return {
      .infer_dtypes = [](InferredDTypes& types) { types.outputs.set(0, DType::int64); },
      .infer_shapes = [](InferredShapes& shapes) { shapes.outputs.set(0, Shape()); },
      .forward = [number = std::move(number)](
                     ForwardCall& call) { call.output().assign(Tensor::scalar(number(call))); }};
}

CustomProperties crashing(const Parameters& parameters) {
  const bool is_worker = std::string_view(program_invocation_short_name) == "test_worker";
  if (is_worker && parameters.at("when") == "loading") std::raise(SIGKILL);
  return {.forward = [](ForwardCall& call) {
    if (call.argument().values<float>().front() < 0) std::raise(SIGKILL);
    call.output().assign(call.argument());
  }};
}

void register_all() {
  register_operator("test.Crash", crashing);
  register_operator("test.Pid", giving_a_number([](ForwardCall& /*call*/) { return getpid(); }));
  register_operator("test.Nap", [](const Parameters& parameters) {
    return CustomProperties{.forward = [=](ForwardCall& call) { nap(call, parameters); }};
  });
  register_operator("test.Spin", [](const Parameters& parameters) {
    return CustomProperties{.forward = [=](ForwardCall& call) { spin(call, parameters); }};
  });
  register_operator("test.Note", [](const Parameters& parameters) {
    const auto forward = [=](ForwardCall& call) {
      std::ofstream(parameters.at("file"), std::ios::app) << 'x';
      nap(call, parameters);
    };
    return CustomProperties{.forward = forward, .has_effects = true};
  });
  CustomProperties count =
      giving_a_number([](ForwardCall& call) { return ++call.state().edit<std::int64_t>()[0]; });
  count.auxiliary_states = {"count"};
  register_operator("test.Count", count);
}

}  // namespace

void register_cluster_operators() {
  static std::once_flag once;
  std::call_once(once, register_all);
}

}  // namespace troupe::test
