// The attention kernel, over enough keys for several segments. The expected values are those of the
// operator's formula in float64.

#include "tests/decoders/support.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

Graph attention_graph(const std::string& attributes, const char* type) {
  return graph_from(fmt::format(
      "g ({1}[?,?,?,?] q, {1}[?,?,?,?] k, {1}[?,?,?,?] v, int64[?] lengths) => ({1}[] y) {{"
      "  [layer] y = Attention<{0}>(q, k, v, , , , lengths) }}",
      attributes, type));
}

Inputs in_float64(const Inputs& inputs) {
  Inputs wide;
  for (const auto& [name, value] : inputs)
    wide.add(name, is_floating(value.tensor().dtype()) ? value.tensor().cast(DType::float64)
                                                       : value.tensor());
  return wide;
}

Graph grouped_graph(const std::string& attributes, const char* type = "float") {
  return graph_from(fmt::format(
      "g ({1}[?,?,?] x, {1}[?,?,?,?] k, {1}[?,?,?,?] v, int32[?] last, int32 total, {1}[?,?] cos,"
      "   {1}[?,?] sin, {1}[?] sinks) => ({1}[] y, {1}[] keys, {1}[] values) {{"
      "  [layer] y, keys, values = "
      "com.microsoft.GroupQueryAttention<num_heads=6,kv_num_heads=2,{0}>("
      "      x, , , k, v, last, total, cos, sin, , , sinks) }}",
      attributes, type));
}

Inputs grouped_inputs(std::int64_t steps, std::int64_t cached,
                      const std::vector<std::int32_t>& last, std::int32_t total) {
  const std::int64_t items = std::ssize(last);
  return {{"x", random({items, steps, 10L * 16})},
          {"k", random({items, 2, cached, 16})},
          {"v", random({items, 2, cached, 16})},
          {"last", Tensor::of<std::int32_t>({items}, last)},
          {"total", Tensor::scalar(total)},
          {"cos", random({400, 6})},
          {"sin", random({400, 6})},
          {"sinks", random({6})}};
}

}  // namespace

TEST_CASE("A query's result has the same bits alone, in a prompt and on any threads",
          "[decoders]") {
  const EveryInstructionSet each;
  for (const auto& [attributes, depth] : {std::pair("is_causal=1", 64),
                                          {"is_causal=1,left_window_size=270,softcap=0.5", 20},
                                          {"is_causal=1,left_window_size=3", 80}}) {
    CAPTURE(attributes, depth);
    constexpr std::int64_t length = 600;
    const Tensor q = random({1, 2, length, depth});
    const Tensor k = random({1, 1, length, depth});
    const Tensor v = random({1, 1, length, depth});
    const auto inputs = [&](std::int64_t start, std::int64_t count) {
      return Inputs{{"q", part_of(q, 2, start, count)},
                    {"k", k},
                    {"v", v},
                    {"lengths", integers({start + count})}};
    };
    const Graph graph = attention_graph(attributes, "float");
    const Tensor whole = one_thread().compile(graph).run(inputs(0, length))["y"];
    const Model exact = runtime().compile(attention_graph(attributes, "double"));
    const Model model = runtime().compile(graph);
    for (const auto& [start, count] :
         {std::pair(0, 1), {255, 1}, {256, 1}, {599, 1}, {250, 20}, {300, 131}}) {
      CAPTURE(start, count);
      const Tensor y = model.run(inputs(start, count))["y"];
      CHECK(y == part_of(whole, 2, start, count));
      CHECK_THAT(y, Near(exact.run(in_float64(inputs(start, count)))["y"].cast(DType::float32)));
    }
  }
}

TEST_CASE("Causal attention needs memory for neither a mask nor the scores", "[decoders]") {
  const Runtime tight({.threads = 2, .memory_limit = 4 << 20});
  const Tensor x = random({1, 1, 4096, 16});
  const Tensor y = tight.compile(attention_graph("is_causal=1", "float"))
                       .run({{"q", x}, {"k", x}, {"v", x}, {"lengths", integers({4096})}})["y"];
  CHECK_THAT(part_of(y, 2, 0, 1), Near(part_of(x, 2, 0, 1)));
}

TEST_CASE("GroupQueryAttention rotates, caches and attends for rows of unequal length",
          "[decoders][gpu][quick]") {
  const std::string attributes = GENERATE("do_rotary=1,qk_output=0,causal=1,k_quant_type=\"NONE\"",
                                          "do_rotary=1,rotary_interleaved=1,softcap=0.7",
                                          "local_window_size=40,scale=0.3", "causal=0");
  const Model model = runtime().compile(grouped_graph(attributes));
  const Model exact = runtime().compile(grouped_graph(attributes, "double"));
  CHECK(actor_ops(model) == Strings{"GroupQueryAttention"});
  // A first prompt, a step, and some steps into a cache that has room for them.
  for (const Inputs& inputs :
       {grouped_inputs(60, 0, {59, 11}, 60), grouped_inputs(1, 300, {300, 17}, 301),
        grouped_inputs(3, 300, {100, 280}, 281)}) {
    CAPTURE(attributes, inputs["x"].shape());
    const Outputs expected = exact.run(in_float64(inputs));
    for (const auto& [name, value] : model.run(inputs))
      CHECK_THAT(value.tensor(), Near(expected[name].cast(DType::float32)));
    if (why_no_gpu().empty()) check_like_cpu(runtime().compile(model.graph(), {cuda}), {inputs});
  }
}

TEST_CASE("Lengths past the end of a cache fail by the node's name", "[decoders][gpu][quick]") {
  const Device device = GENERATE(Device(), cuda);
  if (device == cuda && !why_no_gpu().empty()) return;
  const Model grouped = runtime().compile(grouped_graph("do_rotary=1"), {device});
  CHECK_FAILS(grouped.run(grouped_inputs(1, 4, {5}, 5)), invalid_argument, "\"layer\"");
  CHECK_FAILS(grouped.run(grouped_inputs(1, 4, {5}, 5)), invalid_argument,
              "seqlens_k has 5, but must be from 0 to 4");
  CHECK_FAILS(grouped.run(grouped_inputs(1, 4, {-3}, 5)), invalid_argument, "seqlens_k has -3");
  CHECK_FAILS(grouped.run(grouped_inputs(1, 4, {4}, 2'000'000'000)), invalid_argument,
              "the cache has 4");
  // The step that is prepared by now serves caches of any length.
  Inputs uneven = grouped_inputs(1, 4, {4}, 5);
  uneven.set("v", part_of(uneven["v"], 2, 0, 3));
  CHECK_FAILS(grouped.run(uneven), invalid_argument, "past_value");
  CHECK_FAILS(grouped.run(grouped_inputs(1, 400, {400}, 401)), invalid_argument,
              "position 400 is outside cos_cache");
  const Tensor x = random({1, 1, 4, 8});
  CHECK_FAILS(runtime()
                  .compile(attention_graph("is_causal=1", "float"))
                  .run({{"q", x}, {"k", x}, {"v", x}, {"lengths", integers({5})}}),
              invalid_argument, "a length is 5, but there are 4 keys");
  CHECK_FAILS(evaluate(ops::TensorScatter{}, {x, random({1, 1, 2, 8}), integers({3})}),
              invalid_argument, "cannot write 2 positions from 3 on, since the cache has 4");
  CHECK_FAILS(runtime().compile(grouped_graph("k_quant_type=\"PER_TENSOR\"")), unsupported,
              "k_quant_type");
}

TEST_CASE("Many queries share one packing of a head's keys and values", "[decoders]") {
  const auto graph_in = [](const char* type) {
    return graph_from(fmt::format(
        "g ({0}[?,?,?,?] q, {0}[?,?,?,?] k, {0}[?,?,?,?] v, {0}[?] mask) => ({0}[] y) {{"
        "  y = Attention(q, k, v, mask) }}",
        type));
  };
  const Inputs inputs{{"q", random({1, 4, 170, 21})},
                      {"k", random({1, 2, 301, 21})},
                      {"v", random({1, 2, 301, 70})},
                      {"mask", random({301})}};
  const Tensor exact = runtime().compile(graph_in("double")).run(in_float64(inputs))["y"];
  const Tensor y = one_thread().compile(graph_in("float")).run(inputs)["y"];
  CHECK_THAT(y, Near(exact));
  // With as many threads as blocks, each block packs for itself.
  CHECK(runtime().compile(graph_in("float")).run(inputs)["y"] == y);
  CHECK_THAT(runtime().compile(graph_in("float"), {.precision = Precision::bf16}).run(inputs)["y"],
             Near(exact, 1e-2));
}

}  // namespace troupe::test
