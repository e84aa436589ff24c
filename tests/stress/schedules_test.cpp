// Random programs on a stepped runtime, whose jobs run in a seeded order among seeded faults.

#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "tests/actors/stepped.hpp"
#include "tests/stress/support.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/random_programs.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// Whether "stress.Fragile" fails when it next runs on this thread.
thread_local bool breaks_next = false;

/// The same value, by way of a kernel that can fail and a buffer from the pool.
Symbol by_a_detour(Graph& graph, Symbol value) {
  static std::once_flag once;
  std::call_once(once, [] {
    register_operator("stress.Fragile", [](const Tensor& x) {
      if (std::exchange(breaks_next, false)) throw std::runtime_error("it broke");
      return x;
    });
  });
  const Symbol many =
      graph.add(ops::Add{}, value, graph.constant(Tensor::zeros(DType::int64, {5000})));
  return graph.add(ops::Gather{}, graph.add(ops::Custom{"stress.Fragile"}, many), number(graph, 7));
}

/// The same value, by way of a product that frames can share. It is small enough to be exact.
Symbol through_a_product(Graph& graph, Symbol value) {
  const Symbol row = graph.add(ops::Cast{DType::float32}, value) * graph.constant(floats({1, 1}));
  const Symbol sums = graph.add(ops::MatMul{}, row, graph.constant(floats({2, 2}, {1, 3, 1, -2})));
  return graph.add(ops::Cast{DType::int64}, graph.add(ops::Gather{}, sums, number(graph, 1)));
}

/// One request, and what may excuse its failing.
struct Errand {
  Pending pending;
  Numbers expected;
  bool is_streamed = false;
  bool has_deadline = false;
  bool is_cancelled = false;
  std::weak_ptr<const void> input{};
  int endings = 0;
  std::size_t ended_as = 0;
};

using Tally = std::map<std::string, unsigned>;

class Schedule {
 public:
  /// One in twenty has workers. They run on threads of their own, so its replay may differ.
  explicit Schedule(unsigned seed)
      : random_(seed),
        program_(random_block(random_, 3, 2)),
        stepped_({.threads = 1 + static_cast<int>(draw(3))}) {
    Graph graph;
    write_program(graph, program_,
                  {number_input(graph, "a"), number_input(graph, "b"), number(graph, 5)},
                  {[&](Symbol value) {
                     graph.callback([](const std::vector<Value>& /*values*/) {}, {value});
                   },
                   [&](Symbol value) {
                     if (draw(3) == 0) value = through_a_product(graph, value);
                     return draw(2) == 0 ? by_a_detour(graph, value) : value;
                   }});
    CompileOptions options{.optimize = draw(3) != 0,
                           .loop_window = 1 + static_cast<int>(draw(4)),
                           .sample_timeout = {}};
    if (seed % 20 == 19) {
      for (int count = 0; count < 2; ++count)
        options.workers.push_back(workers_.emplace_back(runtime(), "127.0.0.1:0").address());
      options.replicate = draw(2) == 0;
    }
    has_workers_ = !workers_.empty();
    model_ = std::make_unique<Model>(stepped_.runtime.compile(graph, options));
    stream_ = std::make_unique<Stream>(model_->stream({.max_in_flight = 1 + draw(4)}));
  }

  void play(Tally& tally, std::uint64_t& shared_products) {
    for (unsigned move = 50 + draw(600); move > 0; --move) make_a_move();
    if (draw(8) == 0) {
      shuts_down_ = true;
      const Runtime ended = std::move(stepped_.runtime);
    } else {
      finish();
      check_that_it_still_works();
    }
    check_endings(tally);
    shared_products += stepped_.core->cpu().shared.products;
    errands_.clear();
    stream_.reset();
    model_.reset();
    if (!shuts_down_) stepped_.settle();
    REQUIRE(stepped_.core->cpu().memory->bytes_in_use() == 0);
  }

 private:
  std::size_t draw(std::size_t count) { return random_() % count; }

  void make_a_move() {
    const std::size_t move = draw(400);
    if (move < 12 || errands_.empty()) return start(draw(2) == 0, draw(4) == 0);
    if (move < 15) return cancel(errands_[draw(errands_.size())]);
    if (move < 18) return stepped_.advance(1h * draw(3));
    if (move < 30) return void(stepped_.core->control.step());
    if (move < 32 && !workers_.empty()) return lose_a_worker();
    stepped_.jobs().bring_forward(random_());
    if (move < 44) return step_with_faults();
    if (!stepped_.jobs().step() && has_workers_) std::this_thread::sleep_for(50us);
  }

  void start(bool is_streamed, bool has_deadline) {
    const auto given = std::make_shared<Numbers>(
        Numbers{static_cast<int>(draw(99)), static_cast<int>(draw(99)), 5});
    const Inputs inputs{{"a", Tensor::wrap({}, given->data(), given)}, {"b", number((*given)[1])}};
    const RequestOptions options{has_deadline ? std::optional(1h) : std::nullopt};
    std::optional<Pending> pending =
        is_streamed ? stream_->try_push(inputs, options) : model_->submit(inputs, options);
    if (!pending) return;
    Numbers log;
    Errand& errand = errands_.emplace_back(Errand{*pending, interpret(program_, *given, log),
                                                  is_streamed, has_deadline, false, given});
    pending->then([this, &errand](const Result& /*result*/) {
      ++errand.endings;
      errand.ended_as = ++endings_;
    });
  }

  static void cancel(Errand& errand) {
    errand.is_cancelled = true;
    errand.pending.cancel();
  }

  void lose_a_worker() {
    workers_.pop_back();
    has_lost_a_worker_ = true;
  }

  void step_with_faults() {
    if (draw(2) == 0) {
      breaks_next = true;
      stepped_.jobs().step();
      has_broken_ |= !std::exchange(breaks_next, false);
      return;
    }
    const unsigned before = FailingAllocations::failures();
    // Either one fails, or all from there on.
    const FailingAllocations failing(draw(draw(2) == 0 ? 4 : 100), draw(2) == 0 ? 1 : ~0U);
    stepped_.jobs().step();
    has_lacked_memory_ |= FailingAllocations::failures() != before;
  }

  void finish() {
    const auto limit = std::chrono::steady_clock::now() + 1min;
    do {
      do stepped_.jobs().bring_forward(random_());
      while (stepped_.jobs().step() || stepped_.core->control.step());
      std::this_thread::yield();
    } while (has_workers_ && endings_ < errands_.size() &&
             std::chrono::steady_clock::now() < limit);
  }

  /// The frames that the faults have been through are used again.
  void check_that_it_still_works() {
    start(false, false);
    finish();
    REQUIRE(errands_.back().pending.done());
    if (!has_lost_a_worker_) REQUIRE_NOTHROW(errands_.back().pending.wait());
    REQUIRE(stepped_.runtime.counters().requests_in_flight == 0);
  }

  /// What it failed of, if that has happened to it, and else "".
  std::string excuse_for(const Errand& errand, ErrorCode code) const {
    switch (code) {
      using enum ErrorCode;
      case cancelled: return errand.is_cancelled ? "cancelled" : "";
      case deadline_exceeded: return errand.has_deadline ? "expired" : "";
      case custom_failed: return has_broken_ ? "kernel failed" : "";
      case out_of_memory: return has_lacked_memory_ ? "out of memory" : "";
      case shut_down: return shuts_down_ ? "shut down" : "";
      case no_worker:
      case worker_lost: return has_lost_a_worker_ ? "worker lost" : "";
      default: return "";
    }
  }

  void check_endings(Tally& tally) const {
    std::size_t last_streamed = 0;
    for (const Errand& errand : errands_) {
      REQUIRE(errand.endings == 1);
      if (errand.is_streamed)
        REQUIRE(std::exchange(last_streamed, errand.ended_as) < errand.ended_as);
      // A message that is on its way to a worker may still hold it.
      if (!has_workers_) REQUIRE(errand.input.expired());
      try {
        Numbers actual;
        for (const NamedValue& output : errand.pending.wait())
          actual.push_back(output.value.tensor().item<std::int64_t>());
        REQUIRE(actual == errand.expected);
        ++tally["right"];
      } catch (const Error& error) {
        const std::string excuse = excuse_for(errand, error.code());
        if (excuse.empty()) FAIL(error.what());
        ++tally[excuse];
      }
    }
  }

  std::mt19937 random_;
  Statement::Block program_;
  std::deque<Errand> errands_;
  std::size_t endings_ = 0;
  std::vector<Worker> workers_;
  Stepped stepped_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Stream> stream_;
  bool has_workers_ = false;
  bool has_lost_a_worker_ = false;
  bool has_broken_ = false;
  bool has_lacked_memory_ = false;
  bool shuts_down_ = false;
};

}  // namespace

TEST_CASE("In any order and with any faults, a request ends once, rightly or with the fault",
          "[schedules]") {
  const char* const chosen = std::getenv("TROUPE_SEED");
  const unsigned first = chosen != nullptr ? std::stoul(chosen) : 0;
  const unsigned count = chosen != nullptr ? 1 : sized(400, 10'000);
  Tally tally;
  std::uint64_t shared_products = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    // Catch2 shows this for a crash too.
    INFO("To replay: TROUPE_SEED=" << seed << " troupe_stress '[schedules]'");
    Schedule(seed).play(tally, shared_products);
  }
  if (chosen == nullptr) CHECK(shared_products > count);
  fmt::println("shared: {} products", shared_products);
  for (const auto& [ending, times] : tally) fmt::println("{}: {} requests", ending, times);
}

}  // namespace troupe::test
