#include "graph/cluster/partition.hpp"

#include <algorithm>

#include "actors/cluster/client/pace.hpp"
#include "graph/ir/pen.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Assignment = std::vector<std::size_t>;

struct Step {
  double milliseconds = 10;
  double output_bytes = 0;
  /// Steps with the same number share a weight of 400 bytes.
  std::optional<int> weight{};
  std::optional<std::size_t> pin{};
};

ir::Subgraph chain_of(const std::vector<Step>& steps) {
  const auto graph = std::make_shared<ir::Graph>("chain");
  ir::Subgraph subgraph{graph};
  std::map<int, ir::Edge*> weights;
  ir::Edge* value = graph->add_input({"x", {DType::float32, Shape{100}}});
  for (const Step& step : steps) {
    if (step.weight && !weights.contains(*step.weight)) {
      weights[*step.weight] = graph->add_constant(ir::make_constant(random({100})));
    }
    ir::Op op(ops::Add{});
    if (step.pin) op.set_pin(*step.pin);
    value = ir::Pen{*graph}.add(op, {value, step.weight ? weights[*step.weight] : value})[0];
    subgraph.seconds.push_back(step.milliseconds / 1000);
    subgraph.bytes.resize(graph->edges.size());
    subgraph.bytes[value->id] = step.output_bytes;
  }
  return subgraph;
}

const ir::Capacity roomy{1, 1 << 30};

/// Pin `n` is to worker `n`.
std::optional<Assignment> split(const std::vector<Step>& steps,
                                const std::vector<ir::Capacity>& workers) {
  return partition(chain_of(steps), workers, Assignment{0, 1});
}

/// Two workers with one thread, on links of this rate.
ir::Capacities pair_at(double bytes_per_second) {
  const ir::LinkSpeed link{bytes_per_second, 0.0005};
  const ir::Capacity worker{.speed = 1, .room = 1 << 30, .from_client = link, .best = link};
  return {{0, worker}, {1, worker}};
}

/// How many nodes each shard has.
Assignment chosen_for(ir::Subgraph subgraph, const ir::Capacities& workers,
                      ir::Demand demand = {}) {
  subgraph.share = 1;
  Assignment sizes;
  const auto split = ir::Splitter(subgraph, {}, {}, 0).choose(workers, demand);
  for (const ir::Shard& shard : split.value_or(ir::Split()).shards)
    sizes.push_back(shard.own_nodes.size());
  return sizes;
}

}  // namespace

TEST_CASE("A partition evens out the time, by each worker's threads", "[partition]") {
  CHECK(split({{30}, {10}, {10}, {10}}, {roomy, roomy}) == Assignment{0, 1, 1, 1});
  CHECK(split({{}, {}, {}, {}}, {{3, 0}, {1, 0}}) == Assignment{0, 0, 0, 1});
  // Even where sending costs more than it saves.
  CHECK(split({{0.001}, {0.001}}, {roomy, roomy}) == Assignment{0, 1});
}

TEST_CASE("A partition gives up some balance for a narrower cut", "[partition]") {
  // 5 MB take 5 ms at each end, and so even halves take 26 ms, against 20 and 22.
  CHECK(split({{20, 100}, {1, 5e6}, {21}}, {roomy, roomy}) == Assignment{0, 1, 1});
  CHECK(split({{20, 100}, {1, 100}, {21}}, {roomy, roomy}) == Assignment{0, 0, 1});
}

TEST_CASE("A partition fits each worker's room, and counts a shared weight once", "[partition]") {
  const std::vector<Step> apart{{.weight = 0}, {.weight = 1}, {.weight = 2}, {.weight = 3}};
  CHECK(split(apart, {{1, 400}, roomy}) == Assignment{0, 1, 1, 1});
  CHECK(split(apart, {{1, 399}, roomy}) == Assignment{1, 1, 1, 1});
  CHECK(split(apart, {{1, 400}, {1, 800}}) == std::nullopt);
  CHECK(split(std::vector<Step>(4, {.weight = 0}), {{1, 400}, {1, 400}}) == Assignment{0, 0, 1, 1});
}

TEST_CASE("A partition arranges itself around its pins", "[partition]") {
  CHECK(split({{.pin = 1}, {}, {}, {}}, {roomy, roomy}) == Assignment{1, 1, 0, 0});
  CHECK(split({{.pin = 0}, {.pin = 1}, {.pin = 0}}, {roomy, roomy}) == Assignment{0, 1, 0});
  CHECK(split({{.weight = 0, .pin = 0}, {}}, {{1, 0}, roomy}) == std::nullopt);
}

TEST_CASE("A split is made only if it is faster, for as many calls as there are", "[partition]") {
  // 60 ms of work. Any cut takes 4 ms at 1 Gbit/s, and the rates here are in bytes.
  ir::Subgraph chain = chain_of(std::vector<Step>(6, {10, 5e5}));
  CHECK(chosen_for(chain, pair_at(1250e6)) == Assignment{3, 3});
  CHECK(chosen_for(chain, pair_at(125e6)) == Assignment{6});
  CHECK(chosen_for(chain, pair_at(125e6), {.calls = 2}) == Assignment{3, 3});
  CHECK(chosen_for(chain, pair_at(125e6), {.calls = 1}) == Assignment{6});
  CHECK(chosen_for(chain, pair_at(12.5e6), {.calls = 4}) == Assignment{3, 3});
  CHECK(chosen_for(chain, pair_at(12.5e6), {.calls = 4, .size = 2}) == Assignment{6});
  CHECK(chosen_for(chain, pair_at(1.25e6), {.calls = 4}) == Assignment{6});
  chain.takes_all = true;
  CHECK(chosen_for(chain, pair_at(1.25e6)) == Assignment{3, 3});
}

TEST_CASE("A split follows what its workers are seen to take", "[partition]") {
  const ir::Subgraph chain = chain_of(std::vector<Step>(6));
  const std::vector<ir::Seat> seats{{0, {}}, {0, {}}, {0, {}}, {1, {}}, {1, {}}, {1, {}}};
  const auto sizes_after = [&](double first_seconds, double second_seconds) {
    actors::Timings timings(2);
    timings.started = timings.ended = 10;
    timings.company = 60;
    timings.busy_seconds = {first_seconds, second_seconds};
    actors::Pace pace;
    pace.learn(timings, lay_out(chain, seats), pair_at(125e6));
    return chosen_for(chain, pace.corrected(pair_at(125e6)), pace.demand());
  };
  CHECK(sizes_after(0.3, 0.6) == Assignment{4, 2});
  CHECK(sizes_after(1.5, 0.3) == Assignment{1, 5});
  // The requests have only become heavier.
  CHECK(sizes_after(0.9, 0.9) == Assignment{3, 3});
}

TEST_CASE("A long graph is shared out evenly", "[partition]") {
  const Assignment workers =
      split(std::vector<Step>(20'000), std::vector(8, roomy)).value_or(Assignment());
  CHECK(std::ranges::is_sorted(workers));
  for (std::size_t worker = 0; worker < 8; ++worker)
    CHECK(std::abs(std::ranges::count(workers, worker) - 2500) < 50);
}

}  // namespace troupe::test
