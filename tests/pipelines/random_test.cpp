#include <catch2/generators/catch_generators_range.hpp>
#include <random>
#include <thread>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

/// What some stages make of a number.
using Meaning = std::function<int(int)>;

constexpr int modulus = 101;

stages::Map computing(const Meaning& meaning, const std::string& field = "x") {
  return {[=](const Item& item) { return number(meaning(number_in(item)), field); }};
}

/// Writes stages that give one item for each, with forks, routes and expansions nested at random.
class Author {
 public:
  struct Part {
    std::string last;
    Meaning meaning;
  };

  Author(unsigned seed, bool may_drop) : random_(seed), may_drop_(may_drop) {}

  Part write(const std::string& from, int depth) {
    switch (below(depth > 0 ? 6 : 2)) {
      case 0: return arithmetic(from);
      case 1: return model(from);
      case 2: return expansion(from, depth - 1);
      case 3: return fork(from, depth - 1);
      case 4: return route(from, depth - 1);
      default: {
        const Part first = write(from, depth - 1);
        const Part second = write(first.last, depth - 1);
        return {second.last, [=](int x) { return second.meaning(first.meaning(x)); }};
      }
    }
  }

  std::vector<Stage> written;

 private:
  unsigned below(unsigned limit) { return random_() % limit; }

  std::string add(decltype(Stage::work) work, Strings from) {
    const Channel channel{1 + below(3), static_cast<Overload>(may_drop_ ? below(4) : 0)};
    written.push_back(
        {std::to_string(written.size()), std::move(work), std::move(from), channel, below(3)});
    return written.back().name;
  }

  Part arithmetic(const std::string& from) {
    const Meaning meaning = [factor = written.size() + 2](int x) { return x * factor % modulus; };
    return {add(computing(meaning), {from}), meaning};
  }

  Part model(const std::string& from) {
    const stages::Infer doubling{
        .model = scaler(2), .batching = {.max_size = 1 + below(4)}, .fields = {{"y", "x"}}};
    return {add(doubling, {from}), [](int x) { return 2 * x; }};
  }

  /// The parts are from 0 to 3 numbers, starting at "x".
  Part expansion(const std::string& from, int depth) {
    const stages::Expand spread{[](const Item& item, Emitter& out) {
      const int x = number_in(item);
      for (int part = x; part < x + x % 4; ++part) out.emit(number(part));
    }};
    const Part inner = write(add(spread, {from}), depth);
    const stages::Gather fold{[](const Item& origin, const std::vector<Result>& parts) {
      int x = number_in(origin);
      for (const Result& part : parts) x = (3 * x + number_in(part.outputs())) % modulus;
      return number(x);
    }};
    return {add(fold, {inner.last}), [=](int x) {
              int sum = x;
              for (int part = x; part < x + x % 4; ++part) {
                sum = (3 * sum + inner.meaning(part)) % modulus;
              }
              return sum;
            }};
  }

  Part fork(const std::string& from, int depth) {
    const Part left = write(from, depth);
    const Part right = write(from, depth);
    const stages::Map sum{
        [](const Item& item) { return number(number_in(item) + number_in(item, "y")); }};
    return {add(sum, {left.last, add(computing(std::identity(), "y"), {right.last})}),
            [=](int x) { return left.meaning(x) + right.meaning(x); }};
  }

  /// Even numbers go one way, and odd ones another.
  Part route(const std::string& from, int depth) {
    const std::size_t first = written.size() + 1;
    const std::string fork = add(stages::Route{[first](const Item& item) {
                                   return std::to_string(first + number_in(item) % 2);
                                 }},
                                 {from});
    const std::array starts{add(computing(std::identity()), {fork}),
                            add(computing(std::identity()), {fork})};
    const Part even = write(starts[0], depth);
    const Part odd = write(starts[1], depth);
    return {add(computing(std::identity()), {even.last, odd.last}),
            [=](int x) { return x % 2 == 0 ? even.meaning(x) : odd.meaning(x); }};
  }

  std::mt19937 random_;
  bool may_drop_;
};

}  // namespace

TEST_CASE("In random pipelines, each push gets its own result or a report, in order",
          "[pipelines]") {
  const unsigned seed = GENERATE(range(0U, 90U));
  CAPTURE(seed);
  const bool may_drop = seed % 2 == 1;
  Author author(seed, may_drop);
  const Meaning meaning = author.write(Stage::input, 4).meaning;
  const Pipeline pipeline(runtime(), author.written);

  constexpr std::size_t count = 40;
  std::array<std::vector<Delivery>, 3> deliveries;
  const auto feed = [&](std::size_t key) {
    const PipelineStream stream = pipeline.open(
        std::to_string(key),
        {.on_result = [&, key](const Delivery& delivery) { deliveries[key].push_back(delivery); }});
    for (std::size_t x = 0; x < count; ++x) {
      const bool is_hurried = may_drop && x % 5 == 0;
      stream.push(number(static_cast<int>(x + key)), {.deadline = is_hurried ? 200us : 1h});
      if (x % 8 == key) stream.drain();
    }
    may_drop&& key == 0 ? stream.cancel() : stream.close();
    stream.wait();
  };
  {
    const std::array threads{std::jthread(feed, 0), std::jthread(feed, 1), std::jthread(feed, 2)};
  }

  for (std::size_t key = 0; key < deliveries.size(); ++key) {
    REQUIRE(deliveries[key].size() == count);
    for (std::size_t x = 0; const Delivery& delivery : deliveries[key]) {
      Strings allowed{std::to_string(meaning(static_cast<int>(x + key)))};
      if (may_drop) allowed.insert(allowed.end(), {"dropped", "refused", "expired", "cancelled"});
      CAPTURE(key, x, allowed, shown(delivery.result));
      REQUIRE(delivery.sequence == x++);
      REQUIRE(std::ranges::count(allowed, shown(delivery.result)) == 1);
    }
  }
}

}  // namespace troupe::test
