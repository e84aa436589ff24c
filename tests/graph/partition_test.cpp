#include "graph/cluster/partition.hpp"

#include <algorithm>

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

constexpr ir::Capacity roomy{1, 1 << 30};

/// Pin `n` is to worker `n`.
std::optional<Assignment> split(const std::vector<Step>& steps,
                                const std::vector<ir::Capacity>& workers) {
  return partition(chain_of(steps), workers, Assignment{0, 1});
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

TEST_CASE("A long graph is shared out evenly", "[partition]") {
  const Assignment workers =
      split(std::vector<Step>(20'000), std::vector(8, roomy)).value_or(Assignment());
  CHECK(std::ranges::is_sorted(workers));
  for (std::size_t worker = 0; worker < 8; ++worker)
    CHECK(std::abs(std::ranges::count(workers, worker) - 2500) < 50);
}

}  // namespace troupe::test
