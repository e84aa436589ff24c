#include <utility>

#include "kernels/cpu/products/panel_matrix.hpp"
#include "tests/decoders/support.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/instruction_sets.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

/// The weights of a MatMulNBits, and what they stand for.
struct BlockedWeights {
  enum class Zeros : std::uint8_t { none, packed, floats };

  BlockedWeights(std::int64_t rows, std::int64_t length, int width, std::int64_t block, Zeros kind)
      : count(rows), depth(length), bits(width), block_size(block) {
    const std::int64_t blocks = (depth + block_size - 1) / block_size;
    codes = whole_numbers({count, blocks, block_size * bits / 8}, 0, 255, DType::uint8);
    scales = random({count, blocks});
    if (kind == Zeros::packed)
      zeros = whole_numbers({count, (blocks * bits + 7) / 8}, 0, 255, DType::uint8);
    if (kind == Zeros::floats) zeros = random({count, blocks});
    const auto code = [&](const Tensor& of, std::int64_t row, std::int64_t index) {
      const std::uint8_t byte =
          of.values<std::uint8_t>()[of.size() / count * row + index * bits / 8];
      return static_cast<float>(byte >> (index * bits % 8) & ((1 << bits) - 1));
    };
    dense = Tensor::zeros(DType::float32, {count, depth});
    for (std::int64_t place = 0; float& weight : dense.edit<float>()) {
      const auto [row, k] = std::div(place++, depth);
      const std::int64_t number = row * blocks + k / block_size;
      const float zero = kind == Zeros::none     ? static_cast<float>(1 << (bits - 1))
                         : kind == Zeros::packed ? code(zeros, row, k / block_size)
                                                 : zeros.values<float>()[number];
      weight = (code(codes, row, k) - zero) * scales.values<float>()[number];
    }
  }

  std::string initializers() const {
    return initializer("codes", codes) + "," + initializer("scales", scales) +
           (zeros ? "," + initializer("zeros", zeros) : "");
  }
  std::string product(int accuracy_level) const {
    return fmt::format(
        "[layer] y = com.microsoft.MatMulNBits<K={},N={},bits={},block_size={},accuracy_level={},"
        "weight_prepacked=0>(x, codes, scales{})",
        depth, count, bits, block_size, accuracy_level, zeros ? ", zeros" : "");
  }
  Graph graph(int accuracy_level) const {
    return graph_from(fmt::format("g (float[?,{}] x) => (float[] y) <{}> {{ {} }}", depth,
                                  initializers(), product(accuracy_level)));
  }

  std::int64_t count;
  std::int64_t depth;
  int bits;
  std::int64_t block_size;
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  /// As [count, depth].
  Tensor dense;
};

using Zeros = BlockedWeights::Zeros;

/// `x @ rows'` in float64.
Tensor exact_product(const Tensor& x, const Tensor& rows) {
  return evaluate(ops::Gemm{.trans_b = true}, {x.cast(DType::float64), rows.cast(DType::float64)})
      .cast(DType::float32);
}

/// Each count of rows takes another path, and must give each row the same bits.
void check_product(const Graph& graph, const Tensor& x, const Tensor& expected, double tolerance) {
  const Tensor all = one_thread().compile(graph).run({{"x", x}})["y"];
  CHECK_THAT(all, Near(expected, tolerance));
  const Model model = runtime().compile(graph);
  for (const std::int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13, 150}) {
    CAPTURE(rows);
    CHECK(model.run({{"x", part_of(x, 0, 1, rows)}})["y"] == part_of(all, 0, 1, rows));
  }
}

std::string last_algorithm(const Model& model) { return model.actors().back().algorithm; }

}  // namespace

TEST_CASE("MatMulNBits multiplies by its codes, with the same bits for any number of rows",
          "[decoders]") {
  const EveryInstructionSet each;
  for (const auto& [count, depth, bits, block, zeros] : {std::tuple(150, 96, 4, 32, Zeros::none),
                                                         {70, 40, 4, 16, Zeros::packed},
                                                         {17, 600, 4, 128, Zeros::floats},
                                                         {64, 72, 4, 24, Zeros::none},
                                                         {130, 64, 8, 32, Zeros::none},
                                                         {33, 50, 8, 16, Zeros::packed},
                                                         {20, 48, 2, 16, Zeros::packed},
                                                         {20, 32, 2, 32, Zeros::none}}) {
    CAPTURE(count, depth, bits, block, zeros);
    const BlockedWeights weights(count, depth, bits, block, zeros);
    const Tensor x = random({151, depth});
    const Tensor expected = exact_product(x, weights.dense);
    check_product(weights.graph(0), x, expected, 1e-5);
    if (why_no_gpu().empty()) {
      check_like_cpu(runtime().compile(weights.graph(0), {cuda}),
                     {{{"x", x}}, {{"x", part_of(x, 0, 0, 1)}}, {{"x", part_of(x, 0, 0, 11)}}});
    }
    // Rounding to int8 moves an activation by up to 1 / 254.
    check_product(weights.graph(4), x, expected, 1e-2);
    // It leaves whole numbers alone, if each block reaches 127.
    Tensor bytes = whole_numbers({3, depth}, -127, 127, DType::float32);
    for (std::int64_t place = 0; float& byte : bytes.edit<float>()) {
      if (place++ % depth % block == 0) byte = 127;
    }
    const Model model = runtime().compile(weights.graph(4));
    CHECK_THAT(model.run({{"x", bytes}})["y"], Near(exact_product(bytes, weights.dense)));
    CHECK(last_algorithm(model).starts_with("panels-codes"));
  }
}

TEST_CASE("Activations that are rounded to int8 keep NaN and infinity to their own rows",
          "[decoders]") {
  const EveryInstructionSet each;
  const Model model = runtime().compile(BlockedWeights(20, 64, 4, 32, Zeros::none).graph(4));
  Tensor x = Tensor::zeros(DType::float32, {3, 64});
  x.edit<float>()[5] = std::numeric_limits<float>::quiet_NaN();
  x.edit<float>()[100] = std::numeric_limits<float>::infinity();
  const Tensor y = model.run({{"x", x}})["y"];
  CHECK(std::ranges::none_of(y.values<float>().first(40),
                             [](float value) { return std::isfinite(value); }));
  CHECK(std::ranges::count(y.values<float>().last(20), 0.0F) == 20);
}

TEST_CASE("Float weights of any width give each row the same bits, however deep they are",
          "[decoders]") {
  const EveryInstructionSet each;
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    for (const auto& [count, depth] : {std::pair(150, 37), {130, 2100}}) {
      CAPTURE(dtype, count, depth);
      const Tensor rows = random({count, depth}).cast(dtype);
      const Tensor bias = random({count});
      Graph graph;
      const Symbol weights =
          graph.add(ops::Cast{DType::float32}, graph.add(ops::Transpose{}, graph.constant(rows)));
      const Symbol sums =
          graph.add(ops::MatMul{}, graph.input("x", DType::float32, {dynamic, depth}), weights);
      graph.output("y", graph.add(ops::Swish{}, sums + graph.constant(bias)));
      const Tensor x = random({151, depth});
      check_product(graph, x,
                    evaluate(ops::Swish{}, {evaluate(ops::Add{}, {exact_product(x, rows), bias})}),
                    1e-5);
      const std::string algorithm = last_algorithm(runtime().compile(graph));
      CHECK(algorithm.starts_with("panels"));
      CHECK((algorithm == "panels-halves") == (dtype != DType::float32));
    }
  }
}

TEST_CASE("Weights in float16 keep their NaN and infinities", "[decoders]") {
  const EveryInstructionSet each;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  Tensor weights = Tensor::zeros(DType::float32, {64, 100});
  std::ranges::copy(std::array{infinity, -infinity, std::nanf(""), 65504.0F},
                    weights.edit<float>().begin());
  Graph graph;
  const Symbol wide =
      graph.add(ops::Cast{DType::float32}, graph.constant(weights.cast(DType::float16)));
  graph.output("y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {1, 64}), wide));
  const Model model = runtime().compile(graph);
  const Tensor y = model.run({{"x", whole_numbers({1, 64}, 1, 1, DType::float32)}})["y"];
  CHECK(last_algorithm(model) == "panels-halves");
  CHECK(y.values<float>()[0] == infinity);
  CHECK(y.values<float>()[1] == -infinity);
  CHECK(std::isnan(y.values<float>()[2]));
  CHECK(y.values<float>()[3] == 65504);
}

TEST_CASE("A product writes each row where it is told to, with that row's residual", "[decoders]") {
  const EveryInstructionSet each;
  namespace cpu = kernels::cpu;
  constexpr std::int64_t depth = 2100;
  constexpr std::int64_t count = 70;
  const Tensor weights = random({count, depth});
  const Tensor x = random({2, depth});
  const Tensor panels = Tensor::zeros(DType::float32, {cpu::packed_size(depth, count)});
  cpu::pack_panels({data_of<float>(weights), 1, depth}, depth, count, data_of<float>(panels));
  const std::array residuals{random({1, count}), random({1, count})};
  const std::array ys{random({1, count}), random({1, count})};
  const std::array<const float*, 2> starts{data_of<float>(x), data_of<float>(x) + depth};
  const std::array targets{data_of<float>(ys[0]), data_of<float>(ys[1])};
  const std::array<const float*, 2> added{data_of<float>(residuals[0]),
                                          data_of<float>(residuals[1])};
  cpu::simd::multiply_panels({starts.data(), 2, 1, depth}, data_of<float>(panels), count,
                             {.ys = targets.data(), .residuals = added.data()});
  for (const int row : {0, 1})
    CHECK_THAT(ys[row], Near(evaluate(ops::Add{}, {exact_product(part_of(x, 0, row, 1), weights),
                                                   residuals[row]})));
}

TEST_CASE("DequantizeLinear before a product keeps its codes, for blocks of any size",
          "[decoders]") {
  const DType dtype = GENERATE(DType::int4, DType::uint4, DType::int8, DType::uint8, DType::int2);
  const bool has_zeros = GENERATE(false, true);
  const int levels = 1 << bit_width(dtype);
  const int least = dtype == DType::uint4 || dtype == DType::uint8 ? 0 : -levels / 2;
  for (const auto& [axis, block] : {std::pair(0, 32), {0, 10}, {0, 1000}, {1, 7}, {1, 0}}) {
    CAPTURE(dtype, has_zeros, axis, block);
    // Without blocks, the scales lie along the columns.
    const bool is_turned = axis == 1 && block > 0;
    const Shape shape = is_turned ? Shape{21, 75} : Shape{75, 21};
    Shape blocks = block > 0 ? shape : Shape{21};
    if (block > 0) blocks[axis] = (75 + block - 1) / block;
    Graph graph;
    Symbols parts{graph.constant(whole_numbers(shape, least, least + levels - 1, dtype)),
                  graph.constant(random(blocks))};
    if (has_zeros)
      parts.push_back(graph.constant(whole_numbers(blocks, least, least + levels - 1, dtype)));
    Symbol weights = graph.add_node(ops::DequantizeLinear{axis, block}, parts)[0];
    if (is_turned) weights = graph.add(ops::Transpose{}, weights);
    graph.output(
        "y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {dynamic, 75}), weights));
    const Tensor x = random({151, 75});
    check_product(graph, x, runtime().compile(graph, {.optimize = false}).run({{"x", x}})["y"],
                  1e-5);
    CHECK(last_algorithm(runtime().compile(graph)) == "panels-codes");
  }
}

TEST_CASE("GatherBlockQuantized gives a table's rows, and zeros for an index outside it",
          "[decoders]") {
  for (const auto& [depth, bits, zeros] :
       {std::tuple(64, 4, Zeros::none), {32, 8, Zeros::packed}, {48, 4, Zeros::packed}}) {
    CAPTURE(depth, bits, zeros);
    BlockedWeights table(70, depth, bits, 32, zeros);
    table.codes =
        part_of(table.codes.reshape({70, table.codes.size() / 70}), 1, 0, depth * bits / 8);
    const Graph graph = graph_from(fmt::format(
        "g (int64[?] ids) => (float[] y) <{}> {{"
        "  y = com.microsoft.GatherBlockQuantized<bits={},block_size=32>(codes, ids, scales{}) }}",
        table.initializers(), bits, table.zeros ? ", zeros" : ""));
    const Tensor expected =
        evaluate(ops::Concat{}, {evaluate(ops::Gather{}, {table.dense, integers({69, 0, -2})}),
                                 Tensor::zeros(DType::float32, {1, depth})});
    for (const bool optimize : {true, false})
      CHECK(runtime()
                .compile(graph, {.optimize = optimize})
                .run({{"ids", integers({69, 0, -2, 70})}})["y"] == expected);
  }
}

TEST_CASE("A table that is tied to the output layer is read from that layer's weights",
          "[decoders]") {
  const DType dtype = GENERATE(DType::float32, DType::float16);
  const Tensor table = random({100, 48}).cast(dtype);
  Graph graph;
  const Symbol words = graph.constant(table, "words");
  const Symbol rows = graph.add_node(
      ops::Gather{}, {words, graph.input("ids", DType::int64, {dynamic})}, {.name = "embed"})[0];
  graph.output("rows", rows);
  graph.output("y", graph.add(ops::MatMul{}, rows, graph.add(ops::Transpose{}, words)));
  const Model model = runtime().compile(graph);
  CHECK(actor_ops(model).front() == "PackedGather");
  const Tensor picked = evaluate(ops::Gather{}, {table, integers({99, -100, 64})});
  const Outputs outputs = model.run({{"ids", integers({99, -100, 64})}});
  CHECK(outputs["rows"] == picked);
  CHECK_THAT(outputs["y"],
             Near(exact_product(picked, table).cast(dtype), dtype == DType::float32 ? 1e-5 : 1e-3));
  CHECK_FAILS(model.run({{"ids", integers({100})}}), invalid_argument,
              "index 100 is outside axis 0");
}

TEST_CASE("Parts that do not fit their weights are refused by the node's name", "[decoders]") {
  BlockedWeights weights(6, 64, 4, 32, Zeros::packed);
  const auto [part, role] = GENERATE(std::pair(&BlockedWeights::codes, "codes"),
                                     std::pair(&BlockedWeights::scales, "scales"),
                                     std::pair(&BlockedWeights::zeros, "zero points"));
  weights.*part = part_of(weights.*part, 0, 0, 5);
  CHECK_FAILS(weights.graph(0), invalid_model, "\"layer\"");
  CHECK_FAILS(weights.graph(0), invalid_model, fmt::format("its {} are", role));
}

TEST_CASE("The weights option shrinks float32 matrices, and leaves those that it cannot hold",
          "[decoders]") {
  const auto [format, algorithm, tolerance] =
      GENERATE(std::tuple(WeightFormat::f16, "panels-halves", 1e-3),
               std::tuple(WeightFormat::int8, "panels-codes", 1e-2),
               std::tuple(WeightFormat::int4, "panels-codes", 0.15));
  Tensor rows = random({90, 100});
  const Tensor x = random({9, 100});
  const auto compiled = [&, format = format] {
    Graph graph;
    graph.output(
        "y", graph.add(ops::Gemm{.trans_b = true}, graph.input("x", DType::float32, {dynamic, 100}),
                       graph.constant(rows)));
    return runtime().compile(graph, {.weights = format});
  };
  const Tensor y = compiled().run({{"x", x}})["y"];
  CHECK(last_algorithm(compiled()) == algorithm);
  CHECK_THAT(y, Near(exact_product(x, rows), tolerance));
  CHECK(cosine_similarity(y, exact_product(x, rows)) > 0.99);
  rows.edit<float>()[7] = std::numeric_limits<float>::infinity();
  CHECK(last_algorithm(compiled()) == "panels");
}

TEST_CASE("Only the rows of logits that are read are computed", "[decoders]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, dynamic, 16});
  const Symbol normal = graph.add(ops::RMSNormalization{}, x, graph.constant(random({16})));
  const Symbol logits = graph.add(
      ops::Tanh{}, graph.add(ops::MatMul{}, normal, graph.constant(random({16, 40}))) / 3);
  const auto list = [&](std::int64_t value) { return graph.constant(integers({value})); };
  const std::string op = GENERATE("Gather", "Slice", "GatherND");
  graph.output("y", op == "Gather" ? graph.add(ops::Gather{1}, logits, number(graph, -1))
                    : op == "Slice"
                        ? graph.add(ops::Slice{}, logits, list(-1), list(endless), list(1))
                        : graph.add(ops::GatherND{1}, logits,
                                    graph.constant(integers({4, 2}).reshape({2, 1}))));
  const Model model = runtime().compile(graph);
  CHECK(actor_ops(model).front() == op);
  const Inputs inputs{{"x", random({2, 5, 16})}};
  CHECK_THAT(model.run(inputs)["y"],
             Near(runtime().compile(graph, {.optimize = false}).run(inputs)["y"]));
}

}  // namespace troupe::test
