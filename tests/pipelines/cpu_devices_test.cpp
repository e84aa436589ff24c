#include <atomic>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

constexpr Device second_cpu{Device::Kind::cpu, 1};

/// Keeps a thread of cpu:0 computing, and so in its slot, while it lasts.
class Hog {
 public:
  explicit Hog(const Runtime& runtime)
      : pipeline_(runtime, {{"spin", stages::Map{[this](const Item& item) {
                               has_begun_.finish();
                               while (!is_released_) {
                               }
                               return item;
                             }}}}),
        pending_(pipeline_.submit(number(0))) {
    has_begun_.wait();
  }
  Hog(const Hog&) = delete;
  Hog& operator=(const Hog&) = delete;
  ~Hog() { is_released_ = true; }

 private:
  Event has_begun_;
  std::atomic<bool> is_released_ = false;
  Pipeline pipeline_;
  Pending pending_;
};

}  // namespace

TEST_CASE("A model or a pipeline on one CPU device goes on while another is full", "[devices]") {
  const Runtime runtime({.threads = 1, .cpu_devices = {{.threads = 1}}});
  const Model beside = runtime.compile(scaler(2));
  const Model apart = runtime.compile(scaler(2), {.device = second_cpu});
  const Pipeline pipeline(runtime, {{.name = "triple", .work = scale(3), .device = second_cpu},
                                    {"double", stages::Infer{apart}}});
  std::optional<Hog> hog(std::in_place, runtime);

  const Pending held_up = beside.submit(number(1));
  CHECK(number_in(apart.run(number(1)), "y") == 2);
  CHECK(through(pipeline, {1, 2}) == Strings{"0: 6", "1: 12"});
  CHECK_FALSE(held_up.done());
  hog.reset();
  CHECK(number_in(held_up.wait(), "y") == 2);
}

TEST_CASE("A function can be placed only on a CPU device that the runtime has", "[devices]") {
  CHECK_FAILS(Pipeline(runtime(), {{.name = "triple", .work = scale(3), .device = second_cpu}}),
              no_device, "triple");
  CHECK_FAILS(Pipeline(runtime(), {{.name = "triple", .work = scale(3), .device = cuda}}),
              invalid_argument, "runs on a CPU device");
}

}  // namespace troupe::test
