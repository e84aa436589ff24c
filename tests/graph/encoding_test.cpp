#include "graph/serialization/encoding.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <random>

#include "graph/builder/builder.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/networks.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

ir::EncodedGraph encoded(const Graph& graph) {
  return ir::encode(ir::Excerpt::whole(GraphAccess::ir(graph)));
}
Graph decoded(ir::EncodedGraph bytes) { return GraphAccess::wrap(ir::decode(std::move(bytes))); }

/// The sums of the rows of "x" so far, with each row that is not positive doubled.
Graph running_sums(const std::any& doubling) {
  Graph graph("sums");
  const Symbol zero = graph.constant(floats({0}));
  const auto body = [&](const Symbols& row, const Symbols& sum) {
    const Symbols term = graph.cond(
        graph.add(ops::Greater{}, row[0], zero), [&] { return row; },
        [&] { return graph.add_node(doubling, row); });
    const Symbol next = graph.add(ops::Add{}, sum[0], term[0]);
    return LoopValues{{next}, {next}};
  };
  graph.output(
      "y", graph.foreach ({graph.input("x", DType::float32, {dynamic})}, {zero}, body).outputs[0]);
  return graph;
}

}  // namespace

TEST_CASE("A graph decodes to one that gives the same, and encodes the same", "[encoding]") {
  const Graph original = encoder_network();
  const Graph twin = decoded(encoded(original));
  const Inputs inputs = sentences(2, 5);
  CHECK(runtime().compile(twin).run(inputs)[0] == runtime().compile(original).run(inputs)[0]);
  CHECK(encoded(twin).structure.head == encoded(original).structure.head);
  CHECK(encoded(twin).weights == encoded(original).weights);

  const ops::Custom doubling = custom(
      {.forward = [](ForwardCall& call) { call.output().assign(times(call.argument(), 2)); }});
  CHECK(y_for(runtime().compile(decoded(encoded(running_sums(doubling)))), floats({1, -2, 5})) ==
        floats({3, 1}, {1, -3, 2}));
}

TEST_CASE("Version 1 of the encoding stays readable", "[encoding]") {
  using namespace std::string_view_literals;
  // Written by hand from docs/reference/formats.md: y = LeakyRelu(x), with an alpha of 0.5.
  const std::string_view port_type =
      "\1"
      "\1\1\2\0\0\0\0\0\0\0"
      "\1\0"
      "\0\0\0\0"sv;
  std::string bytes(
      "\1\0\0\0"
      "\1\0\0\0g"
      "\0"sv);
  bytes
      .append(
          "\1\0\0\0"
          "\1\0\0\0x"sv)
      .append(port_type)
      .append("\0"sv);
  bytes.append(
      "\1\0\0\0"
      "\1\0\0\0n"
      "\1\0\0\0"
      "\1\0\0\0\0"
      "\11\0\0\0LeakyRelu"sv);
  bytes.append(
      "\1\0\0\0"
      "\5\0\0\0alpha"
      "\2\0\0\0\77"
      "\0"
      "\0\0\0\0"
      "\1\0\0\0"
      "\0\0\0\0"sv);
  bytes
      .append(
          "\1\0\0\0"
          "\1\1\0\0\0"
          "\1\0\0\0y"sv)
      .append(port_type);
  CHECK(y_for(runtime().compile(decoded({{bytes}, {}})), floats({-4, 4})) == floats({-2, 4}));

  bytes[0] = 2;
  CHECK_FAILS(decoded({{bytes}, {}}), unsupported, "encoded in version 2");
}

TEST_CASE("A callback has no encoding", "[encoding]") {
  Graph graph;
  graph.callback([](const std::vector<Value>& /*inputs*/) {}, {number(graph, 1)}, "tell");
  CHECK_FAILS(encoded(graph), unsupported, "Callback \"tell\" cannot leave its process");
}

TEST_CASE("An encoding that is cut short or damaged is refused, or is a valid graph",
          "[encoding]") {
  const ir::EncodedGraph whole = encoded(running_sums(ops::Neg{}));
  const std::size_t size = whole.structure.head.size();
  for (std::size_t length = 0; length < size; ++length) {
    ir::EncodedGraph cut = whole;
    cut.structure.head.resize(length);
    REQUIRE_THROWS_AS(decoded(cut), Error);
  }

  std::mt19937 random(Catch::getSeed());
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    ir::EncodedGraph damaged = whole;
    damaged.structure.head[random() % size] =
        static_cast<char>(round % 2 == 0 ? random() % 4 : random());
    try {
      const Model model = runtime().compile(decoded(damaged), {.optimize = round % 3 == 0});
      model.run({{"x", floats({1, -2})}}, {std::chrono::seconds(1)});
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

}  // namespace troupe::test
