// An item's result in a batch is its result alone.

#include <fmt/format.h>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/pipelines/support.hpp"
#include "tests/support/scratch.hpp"

namespace troupe::test {
namespace {

using BatchSizes = std::map<std::size_t, std::uint64_t>;
using Catch::Matchers::ContainsSubstring;

Graph parsed(const std::string& text) {
  const Scratch folder;
  return Graph::load(folder.write("model.onnx", onnx_model(text)));
}

/// From "x", of items of 2 by 4, to "y" by these nodes.
Graph of_nodes(const std::string& nodes) {
  return parsed(R"(g (float[rows, 2, 4] x) => (float[] y)
      <int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4},
       int64[1] last = {-1}, int64[1] far = {99}, int64[1] before = {-99},
       int64 s0 = {0}, int64 s1 = {1}, int64 s2 = {2}, int64 s3 = {3}, float zero = {0},
       float[4, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
       float[1, 1, 4] token = {1, 2, 3, 4}> {)" +
                nodes + "}");
}

/// A stage with a batch of up to 8.
class Batched {
 public:
  explicit Batched(const Graph& graph, Batching batching = {}, const CompileOptions& options = {})
      : model_(stepped_.runtime.compile(graph, options)),
        alone_(runtime().compile(graph, options)),
        pipeline_(
            stepped_.runtime,
            {{"m", stages::Infer{.model = model_, .batching = of_eight(std::move(batching))}}}) {}

  /// Submits the items together, checks each against the model run on it alone, and gives the sizes
  /// of the batches.
  BatchSizes run(const std::vector<Item>& items) const {
    pipeline_.reset_counters();
    std::vector<Pending> replies;
    for (const Item& item : items) replies.push_back(pipeline_.submit(item));
    stepped_.settle();
    for (std::size_t index = 0; index < items.size(); ++index) {
      for (const auto& [name, value] : alone_.run(items[index])) {
        CAPTURE(index, name);
        CHECK_THAT(replies[index].wait()[name], Near(value.tensor()));
      }
    }
    return counters_of(pipeline_, "m").batch_sizes;
  }

  /// The one warning since the last call.
  std::string reason() const {
    const Strings lines = warnings_.take();
    return lines.size() == 1 ? lines.front() : fmt::format("{} warnings", lines.size());
  }

 private:
  static Batching of_eight(Batching batching) {
    batching.max_size = 8;
    return batching;
  }

  Warnings warnings_;
  Stepped stepped_;
  Model model_;
  Model alone_;
  Pipeline pipeline_;
};

std::vector<Item> random_items(std::size_t count, const Shape& shape = {1, 2, 4}) {
  std::vector<Item> items;
  while (items.size() < count) items.push_back({{"x", random(shape)}});
  return items;
}

}  // namespace

TEST_CASE("Items share a batch wherever the graph keeps them apart", "[pipelines]") {
  const std::string nodes = GENERATE(
      as<std::string>(), "p = MatMul(x, w) y = Softmax(p)",
      "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)",
      // The items become rows, first each item's together and then in turns.
      "r = Flatten<axis = 2>(x) p = Gemm(r, w) n = Shape<end = 2>(x) s = Concat<axis = 0>(n, last) "
      "y = Reshape(p, s)",
      "t = Transpose<perm = [1, 0, 2]>(x) r = Flatten<axis = 2>(t) p = Softmax(r) s = Shape(t) "
      "u = Reshape(p, s) y = Transpose<perm = [1, 0, 2]>(u)",
      "y = Flatten<axis = 2>(x)",
      // A class token, in the two ways that it is written.
      "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, i1, i1) t = Expand(token, s) "
      "y = Concat<axis = 1>(t, x)",
      "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, i1, i1) t = Tile(token, s) "
      "y = Concat<axis = 1>(t, x)",
      "n = Shape<end = 1>(x) y = Slice(x, i0, n, i0)",
      // Each item's second row, picked from all the rows.
      "s = Shape(x) n = Gather(s, s0) r = Range(s0, n, s1) f = Mul(r, s2) at = Add(f, s1) "
      "rows = Flatten<axis = 2>(x) y = Gather(rows, at)",
      "s = Shape(x) d = Gather(s, s1) c = Equal(d, s2) "
      "y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) }, "
      "else_branch = b () => (float[] q) { q = Softmax<axis = 0>(x) }>",
      "s = Shape(x) z = ConstantOfShape(s) y = Loop(s3, , z) <body = b (int64 i, bool go, "
      "float[] h) => (bool on, float[] next) { on = Identity(go) a = Add(h, x) next = Softmax(a) "
      "}>",
      "unread = ReduceSum(x) y = Neg(x)");
  CAPTURE(nodes);
  const Batched stage(of_nodes(nodes));
  for (const std::size_t count : {2, 3, 4}) {
    CHECK(stage.run(random_items(count)) == BatchSizes{{count, 1}});
  }
  CHECK(stage.reason() == "0 warnings");
}

TEST_CASE("Items run singly where the graph would mix them, and the stage says why",
          "[pipelines]") {
  const auto [nodes, reason] = GENERATE(table<std::string, std::string>({
      {"y = Softmax<axis = 0>(x)", "Softmax"},
      {"m = ReduceMax(x) y = Div(x, m)", "ReduceMax"},
      {"y = ReduceSum(x, i0)", "ReduceSum"},
      {"y = CumSum(x, s0)", "CumSum"},
      {"y = Slice(x, last, before, i0, last)", "Slice"},
      {"p = Concat<axis = 0>(i1, i0, i0, last, i0, i0) y = Pad(x, p)", "Pad"},
      {"f = Gather(x, i0) y = Add(x, f)", "Gather"},
      {"r = Flatten(x) t = Transpose(r) p = MatMul(r, t) y = MatMul(p, r)", "MatMul"},
      {"t = Transpose<perm = [1, 0, 2]>(x) s = Shape(x) y = Reshape(t, s)", "Reshape"},
      {"n = Shape<end = 1>(x) f = Cast<to = 1>(n) y = Div(x, f)", "the size of the batch"},
      {"s = Shape(x) n = Gather(s, s0) r = Range(s0, n, s1) f = Cast<to = 1>(r) "
       "c = Unsqueeze(f, i1) rows = Flatten(x) y = Add(rows, c)",
       "the size of the batch"},
      {"s = Shape(x) n = Gather(s, s0) c = Equal(n, s1) "
       "y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) }, "
       "else_branch = b () => (float[] q) { q = Abs(x) }>",
       "If"},
      {"m = ReduceSum<keepdims = 0>(x) c = Less(m, zero) "
       "y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) }, "
       "else_branch = b () => (float[] q) { q = Abs(x) }>",
       "If"},
      {"y = Loop(s3, , x) <body = b (int64 i, bool go, float[] h) => (bool on, float[] next) "
       "{ on = Identity(go) next = Softmax<axis = 0>(h) }>",
       "Softmax"},
      {"z = Squeeze(token, i0) t, y = Scan(z, x) <num_scan_inputs = 1, body = b (float[] h, "
       "float[] e) => (float[] next, float[] out) { m = ReduceSum(e, i0) next = Add(h, m) "
       "out = Identity(next) }>",
       "may mix the items"},
      {"y = Transpose<perm = [1, 0, 2]>(x)", "along axis 1, but its batching says 0"},
      {"t = Transpose<perm = [1, 0, 2]>(x) y = Flatten<axis = 2>(t)", "interleaves"},
      {"y = Identity(w)", "no batch axis"},
  }));
  CAPTURE(nodes);
  const Batched stage(of_nodes(nodes));
  for (const std::uint64_t count : {2, 4}) {
    CHECK(stage.run(random_items(count)) == BatchSizes{{1, count}});
  }
  CHECK_THAT(stage.reason(),
             ContainsSubstring("stage \"m\" runs its items singly") && ContainsSubstring(reason));
}

TEST_CASE("Detections stay with their caller, even if there are as many as items", "[pipelines]") {
  const Batched stage(parsed(R"(g (float[batch, 3] x) => (float[batch, 2] y) {
      at = NonZero(x) rows = Transpose(at) y = Cast<to = 1>(rows) })"));
  CHECK(stage.run({row({1, 0, 1}), row({0, 0, 0})}) == BatchSizes{{1, 2}});
  CHECK_THAT(stage.reason(), ContainsSubstring("size depends on the data"));
}

TEST_CASE("A dynamic quantiser has a scale for each item", "[pipelines]") {
  const std::string product =
      "q, scale, point = DynamicQuantizeLinear(in) sums = MatMulInteger(q, w, point) "
      "reals = Cast<to = 1>(sums) both = Mul(scale, step) p = Mul(reals, both) y = Add(p, bias)";
  const std::string nodes = GENERATE_COPY(
      "in = Neg(x) " + product, "in = Flatten<axis = 2>(x) " + product,
      "q, scale, point = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, point)",
      "q, scale, point = DynamicQuantizeLinear(x) sums = ConvInteger(q, filters, point) "
      "reals = Cast<to = 1>(sums) both = Mul(scale, step) y = Mul(reals, both)");
  CAPTURE(nodes);
  const Batched stage(parsed(R"(g (float[?, 2, ?] x) => (float[] y)
      <int8[4, 2] w = {1, -2, 3, 4, -5, 6, 7, 8}, int8[1, 2, 1] filters = {3, -7},
       float step = {0.5}, float[2] bias = {1, 2}> {)" +
                             nodes + "}"),
                      {}, {.optimize = GENERATE(true, false)});
  std::vector<Item> items = random_items(3);
  items[1].set("x", times(items[1]["x"], 1e6F));
  CHECK(stage.run(items) == BatchSizes{{3, 1}});
}

TEST_CASE("Padding a decoder's cache on the right is found out, and given up", "[pipelines]") {
  // The new token's position is the length of the cache, and its key goes after the filler.
  const Batched stage(parsed(R"(
      g (float[batch, past] cache, float[batch, 1] x) => (float[batch, 1] y, float[batch, ?] next) {
        length = Shape<start = 1>(cache) position = Cast<to = 1>(length)
        y = Add(x, position) next = Concat<axis = 1>(cache, y) })"),
                      {.padding = {{"cache"}, {"next"}}});
  const auto step = [](std::int64_t past) -> Item {
    return {{"cache", random({1, past})}, {"x", random({1, 1})}};
  };
  CHECK(stage.run({step(2), step(2)}) == BatchSizes{{2, 1}});
  CHECK(stage.run({step(2), step(5), step(3)}) == BatchSizes{{1, 3}});
  CHECK_THAT(stage.reason(), ContainsSubstring("batches only items of equal length: padding"));
  CHECK(stage.run({step(2), step(5), step(2), step(5)}) == BatchSizes{{2, 2}});
}

TEST_CASE("Padding that has done no harm is checked again for items of another kind",
          "[pipelines]") {
  const Batched stage(parsed(R"(g (float[?, ?] x) => (float[?, 1] y) <int64[1] axes = {1}> {
      y = ReduceMax(x, axes) })"),
                      {.padding = {{"x"}}});
  for (int round = 0; round < 10; ++round) {
    CHECK(stage.run({row({1}), row({2, 3})}) == BatchSizes{{2, 1}});
  }
  CHECK(stage.run({row({-1}), row({2, 3})}) == BatchSizes{{1, 2}});
}

TEST_CASE("A custom operator is checked against items run alone, until it has agreed enough",
          "[pipelines]") {
  const bool mixes = GENERATE(false, true);
  const Journal calls;
  const Batched stage(graph_of(custom({.forward = [=](ForwardCall& call) {
    calls.add("");
    const std::span x = call.argument().values<float>();
    call.output().assign(times(call.argument(), mixes ? x.back() : 2));
  }})));
  const Item two{{"x", floats({2})}};
  const Item three{{"x", floats({3})}};
  for (int round = 0; round < 10; ++round) CHECK(stage.run({two, two}) == BatchSizes{{2, 1}});
  for (int round = 0; round < 10; ++round) {
    calls.take();
    CHECK(stage.run({two, three}) == (mixes ? BatchSizes{{1, 2}} : BatchSizes{{2, 1}}));
  }
  // Two of them are the test's own.
  CHECK(calls.take().size() == (mixes ? 4 : 3));
}

TEST_CASE("A node with effects sees each item once, alone", "[pipelines]") {
  const Journal seen;
  const ops::Custom note = custom({.forward =
                                       [=](ForwardCall& call) {
                                         seen.add(to_string(call.argument().shape()));
                                         call.output().assign(call.argument());
                                       },
                                   .has_effects = true});
  const Stepped stepped;
  const Pipeline pipeline(
      stepped.runtime,
      {{"m", stages::Infer{.model = graph_of(note), .batching = {.max_size = 2}}}});
  for (const float x : {1.0F, 2.0F}) pipeline.submit({{"x", floats({x})}});
  stepped.settle();
  CHECK(seen.take() == Strings{"[1]", "[1]"});
}

}  // namespace troupe::test
