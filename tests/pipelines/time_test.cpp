#include <fmt/format.h>

#include <catch2/generators/catch_generators_range.hpp>
#include <random>
#include <set>
#include <thread>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/pipelines/support.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

using Match = TimeJoin::Match;

Pipeline joining(const Runtime& runtime, const TimeJoin& join) {
  return {runtime,
          {{.name = "pair",
            .work = stages::Map{std::identity()},
            .from = {"camera", "sound"},
            .by_time = join}},
          {.sources = {"camera", "sound"}}};
}

/// Writes "SOURCE MILLISECONDS: RESULT" for each delivery.
PipelineStreamOptions timed_into(const Journal& journal) {
  return {.on_result = [journal](const Delivery& delivery) {
    journal.add(fmt::format("{} {}: {}", delivery.source, delivery.timestamp.value_or(-1ms) / 1ms,
                            shown(delivery.result)));
  }};
}

/// Each item holds its own timestamp.
void push_times(const PipelineStream& stream, const std::string& source,
                const std::vector<int>& times) {
  for (const int time : times) stream.source(source).push_at(time * 1ms, number(time, source));
}

/// What the camera's item is paired with, by trying all.
std::optional<int> best_partner(int time, const std::vector<int>& partners, const TimeJoin& join) {
  std::optional<int> best;
  for (const int partner : partners) {
    if (std::abs(partner - time) * 1ms > join.tolerance ||
        (join.match == Match::latest && partner > time))
      continue;
    if (!best || std::abs(partner - time) < std::abs(*best - time)) best = partner;
  }
  return best;
}

}  // namespace

TEST_CASE("What stages make of an item has its timestamp, and one that runs backwards fails",
          "[pipelines]") {
  const Pipeline pipeline(runtime(), {{"count", count_up()}, {"scale", scale(10)}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  CHECK(stream.push_at(5ms, number(2)));
  CHECK_FALSE(stream.push_at(4ms, number(1)));
  CHECK(stream.push(number(1)));
  CHECK(stream.try_push_at(5ms, number(1)));
  stream.drain();
  const std::string backwards =
      "input 4: the item's timestamp runs backwards: it is 4000000 ns, "
      "and source \"input\" has had 5000000 ns";
  CHECK(journal.take() ==
        Strings{"input 5: 10", "input 5: 20", backwards, "input -1: 10", "input 5: 10"});
}

TEST_CASE("A join by time pairs the nearest or the latest, and reports what it drops",
          "[pipelines]") {
  const auto [match, expected] = GENERATE(table<Match, Strings>({
      {Match::nearest,
       {"sound 0: dropped", "camera 10: 10 12", "sound 6: dropped", "camera 14: 14 12",
        "camera 30: dropped", "sound 50: dropped"}},
      {Match::latest,
       {"sound 0: dropped", "camera 10: 10 6", "camera 14: 14 12", "camera 30: dropped",
        "sound 50: dropped"}},
  }));
  const Pipeline pipeline = joining(runtime(), {match, 5ms, 1h});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  push_times(stream, "camera", {10, 14, 30});
  push_times(stream, "sound", {0, 6, 12, 50});
  pipeline.close_and_wait();
  CHECK(journal.take() == expected);
  CHECK(counters_of(pipeline, "pair").dropped == expected.size() - 2);
}

TEST_CASE("The pairs depend on the timestamps alone, however the sources race", "[pipelines]") {
  const unsigned seed = GENERATE(range(0U, 40U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto times = [&] {
    std::vector<int> all;
    const unsigned step = 1 + random() % 40;
    for (unsigned time = random() % 50; time < 1000; time += 1 + random() % step)
      all.push_back(static_cast<int>(time));
    return all;
  };
  const std::vector<int> frames = times();
  const std::vector<int> sounds = times();
  const TimeJoin join{static_cast<Match>(seed % 2), random() % 12 * 1ms, 1h, 2 + random() % 4};

  Strings expected;
  std::set<int> unused(sounds.begin(), sounds.end());
  for (const int time : frames) {
    const std::optional<int> partner = best_partner(time, sounds, join);
    expected.push_back(partner ? fmt::format("camera {0}: {0} {1}", time, *partner)
                               : fmt::format("camera {}: dropped", time));
    unused.erase(partner.value_or(-1));
  }
  for (const int time : unused) expected.push_back(fmt::format("sound {}: dropped", time));

  const Pipeline pipeline = joining(runtime(), join);
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  {
    // Each ends far ahead, so that neither waits for a side that has no more.
    const auto feed = [&](const std::string& source, std::vector<int> own, int last) {
      own.push_back(last);
      push_times(stream, source, own);
    };
    const std::array threads{std::jthread(feed, "camera", frames, 5000),
                             std::jthread(feed, "sound", sounds, 5000)};
  }
  pipeline.close_and_wait();
  Strings lines = journal.take();
  CHECK(std::erase(lines, "camera 5000: 5000 5000") == 1);
  std::array<Strings, 2> by_source;
  for (const std::string& line : lines)
    by_source[line.starts_with("sound") ? 1 : 0].push_back(line);
  by_source[0].insert(by_source[0].end(), by_source[1].begin(), by_source[1].end());
  CHECK(by_source[0] == expected);
}

TEST_CASE("A leader waits only so long for a silent side", "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline = joining(stepped.runtime, {Match::latest, 100ms, 20ms});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  push_times(stream, "sound", {0});
  push_times(stream, "camera", {50, 200});
  stepped.advance(19ms);
  stepped.settle();
  CHECK(journal.take().empty());
  stepped.advance(1ms);
  stepped.settle();
  CHECK(journal.take() == Strings{"camera 50: 50 0", "camera 200: dropped"});
}

TEST_CASE("A full side holds up its source, and drops its oldest once no leader comes",
          "[pipelines]") {
  const Stepped stepped;
  const Pipeline pipeline = joining(stepped.runtime, {.max_wait = 20ms, .capacity = 2});
  const Journal journal;
  const PipelineStream sound = pipeline.open("s", timed_into(journal)).source("sound");
  push_times(sound, "sound", {1, 2});
  CHECK_FALSE(sound.try_push_at(3ms, number(3)));
  stepped.advance(20ms);
  CHECK(sound.try_push_at(3ms, number(3)));
  stepped.settle();
  CHECK(journal.take() == Strings{"sound 1: dropped", "sound 2: dropped"});
}

TEST_CASE("Cancelling a stream ends what waits in a join", "[pipelines]") {
  const Pipeline pipeline = joining(runtime(), {Match::latest, 100ms, 1h});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  push_times(stream, "sound", {0});
  push_times(stream, "camera", {50});
  stream.cancel();
  CHECK(stream.wait() == StreamEnd::cancelled);
  CHECK(journal.take() == Strings{"camera 50: cancelled"});
}

TEST_CASE("A gap tells a join how far its side has come", "[pipelines]") {
  const stages::Route some{
      [](const Item& item) { return number_in(item) < 3 ? "look" : "ignore"; }};
  const Pipeline pipeline(
      runtime(),
      {{"sort", some},
       {"look", scale(10, "y"), {"sort"}},
       {"ignore", stages::Expand{[](const Item& /*item*/, Emitter& /*out*/) {}}, {"sort"}},
       {.name = "pair",
        .work = stages::Map{std::identity()},
        .from = {Stage::input, "look"},
        .by_time = TimeJoin{Match::latest, 1ms, 1h}}});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  for (const int time : {2, 3, 4}) stream.push_at(time * 1ms, number(time));
  stream.drain();
  CHECK(journal.take() == Strings{"input 2: 2 20", "input 3: 3 20", "input 4: dropped"});
}

TEST_CASE("Sources and joins that do not fit are refused", "[pipelines]") {
  const PipelineOptions two{.sources = {"a", "b"}};
  CHECK_THROWS_WITH(Pipeline(runtime(), {{"s", scale(1), {"a", "b"}}}, two),
                    ContainsSubstring("join them by time"));
  CHECK_THROWS_WITH(Pipeline(runtime(), {{"s", scale(1)}}, two),
                    ContainsSubstring("no stage reads from the source \"b\""));
  CHECK_THROWS_WITH(Pipeline(runtime(), {{.name = "s", .work = scale(1), .by_time = TimeJoin()}}),
                    ContainsSubstring("reads from only one"));

  const Pipeline pipeline = joining(runtime(), {});
  const Journal journal;
  const PipelineStream stream = pipeline.open("s", timed_into(journal));
  CHECK_THROWS_WITH(stream.source("sund"),
                    ContainsSubstring("no source \"sund\"") && ContainsSubstring("sound"));
  stream.push(number(1));
  stream.drain();
  CHECK(journal.take() ==
        Strings{"camera -1: stage \"pair\": it joins by time, but the item has no timestamp"});
}

}  // namespace troupe::test
