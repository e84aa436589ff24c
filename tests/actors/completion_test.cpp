#include "actors/scheduler/completion.hpp"

#include <deque>
#include <thread>

#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

class Diarist final : public actors::Waiter {
 public:
  Diarist(const Journal& journal, std::string name) : journal_(journal), name_(std::move(name)) {}
  void wake(actors::ExecutionUnit* /*unit*/) noexcept override { journal_.add(name_); }

 private:
  const Journal& journal_;
  const std::string name_;
};

actors::TimePoint in(std::chrono::nanoseconds time) {
  return actors::TimePoint::clock::now() + time;
}

}  // namespace

TEST_CASE("A completion wakes its waiters once and in order, but not one that gave up",
          "[threads]") {
  const Journal journal;
  Diarist first(journal, "first");
  Diarist second(journal, "second");
  actors::Completion completion;
  CHECK(completion.listen(first));
  CHECK_FALSE(completion.wait(in(1ms)));
  CHECK(completion.listen(second));

  CHECK(completion.complete());
  CHECK_FALSE(completion.complete());
  CHECK_FALSE(completion.listen(first));
  CHECK(completion.wait(in(0ms)));
  CHECK(journal.take() == Strings{"first", "second"});
}

TEST_CASE("Waits that time out just as a condition is notified miss nothing", "[threads]") {
  constexpr int threads = 4;
  constexpr int turns = 2000;
  std::mutex mutex;
  actors::Condition changed;
  int turn = 0;
  {
    std::deque<std::jthread> takers;
    for (int own = 0; own < threads; ++own) {
      takers.emplace_back([&, own] {
        for (int next = own; next < turns; next += threads) {
          std::unique_lock lock(mutex);
          const auto is_mine = [&] { return turn == next; };
          // Half of them would sleep for ever if a wake-up were lost.
          while (!changed.wait(lock, is_mine, own % 2 == 0 ? in(20us) : actors::never)) {
          }
          ++turn;
          lock.unlock();
          changed.notify();
        }
      });
    }
  }
  CHECK(turn == turns);
}

}  // namespace troupe::test
