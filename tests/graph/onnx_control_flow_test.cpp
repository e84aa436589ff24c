#include <fmt/format.h>

#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

Model load_text(const std::string& text, int opset = 21) {
  const Scratch folder;
  return runtime().load(folder.write("model.onnx", onnx_model(text, opset)),
                        {.optimize = GENERATE(false, true)});
}

}  // namespace

TEST_CASE("An ONNX Loop reads outer values, and carries one that changes shape", "[onnx]") {
  const Model model = load_text(R"(
      g (int64 n, bool go, float[1] x) => (float[?] all, int64[?] indices) {
        all, indices = Loop(n, go, x) <body =
            b (int64 i, bool c, float[?] list) => (bool more, float[?] longer, int64 index) {
          longer = Concat <axis = 0> (list, late)
          index = Identity(i)
          two = Constant <value_int = 2> ()
          more = Less(i, two)
        }>
        late = Neg(x)
      })");
  const auto run = [&](std::int64_t limit, bool go) {
    return model.run({{"n", number(limit)}, {"go", Tensor::scalar(go)}, {"x", floats({4})}});
  };
  CHECK(run(9, true)["all"] == floats({4, -4, -4, -4}));
  CHECK(run(2, true)["indices"] == integers({0, 1}));
  for (const Outputs& none : {run(0, true), run(-1, true), run(9, false)}) {
    CHECK(none["all"] == floats({4}));
    CHECK(none["indices"] == integers({}));
  }
}

TEST_CASE("Without an iteration, a stack has the shape that the body declares", "[onnx]") {
  const Model model = load_text(R"(
      g (float[?] x, int64[?] dims, int64 n) => (float[] looped, float[] scanned) {
        looped = Loop(n, "") <body = b (int64 i, bool c) => (bool more, float[1, 3] step) {
          more = Identity(c)
          step = Reshape(x, dims)
        }>
        scanned = Scan(looped) <num_scan_inputs = 1, scan_output_axes = [1],
                                body = s (float[] row) => (float[1, 3] same) {
          same = Reshape(row, dims)
        }>
      })");
  const auto run = [&](std::int64_t count, const Tensor& dims) {
    return model.run({{"x", floats({1, 2, 3})}, {"dims", dims}, {"n", number(count)}});
  };
  CHECK(run(0, integers({1, 3}))["looped"].shape() == Shape{0, 1, 3});
  CHECK(run(0, integers({1, 3}))["scanned"].shape() == Shape{1, 0, 3});
  // A declaration that is wrong changes no result that has elements.
  CHECK(run(1, integers({3}))["looped"] == floats({1, 3}, {1, 2, 3}));
}

TEST_CASE("A Scan cuts and stacks along any axis, in either direction", "[onnx]") {
  const Model model = load_text(R"(
      g (float[2] zero, float[2, n] x) => (float[2] total, float[2, n] sums, float[n, 2] back) {
        total, sums, back = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = b (float[2] sum, float[2] column) => (float[2] next, float[2] a, float[2] b) {
          next = Add(sum, column)
          a = Identity(next)
          b = Identity(next)
        }>
      })");
  const Outputs outputs =
      model.run({{"zero", floats({0, 0})}, {"x", floats({2, 3}, {1, 2, 3, 10, 20, 30})}});
  CHECK(outputs["total"] == floats({6, 60}));
  CHECK(outputs["sums"] == floats({2, 3}, {3, 5, 6, 30, 50, 60}));
  CHECK(outputs["back"] == floats({3, 2}, {6, 60, 5, 50, 3, 30}));
  CHECK(model.run({{"zero", floats({0, 0})}, {"x", floats({2, 0}, {})}})["sums"].shape() ==
        Shape{2, 0});
}

TEST_CASE("A Scan of opset 8 gives each item of its batch a length", "[onnx]") {
  const Model model = load_text(R"(
      g (int64[2] lengths, float[2] zero, float[2, 3] x) => (float[2] total, float[2, 3] sums) {
        total, sums = Scan(lengths, zero, x) <num_scan_inputs = 1,
            body = b (float sum, float value) => (float next, float step) {
          next = Add(sum, value)
          step = Identity(next)
        }>
      })",
                                8);
  const Outputs outputs = model.run({{"lengths", integers({3, 1})},
                                     {"zero", floats({0, 0})},
                                     {"x", floats({2, 3}, {1, 2, 3, 10, 20, 30})}});
  CHECK(outputs["total"] == floats({6, 10}));
  CHECK(outputs["sums"] == floats({2, 3}, {1, 3, 6, 10, 0, 0}));
}

TEST_CASE("A loop fills a sequence without changing the one it was given", "[onnx]") {
  const Model model = load_text(R"(
      g (int64 n, seq(int64[]) given) => (seq(int64[]) filled, int64 last) {
        filled = Loop(n, , given) <body =
            b (int64 i, bool c, seq(int64[]) list) => (bool more, seq(int64[]) longer) {
          more = Identity(c)
          longer = SequenceInsert(list, i)
        }>
        end = Constant <value_int = -1> ()
        last = SequenceAt(filled, end)
      })");
  const Value empty = Value::sequence_of({});
  const Outputs outputs = model.run({{"n", number(3)}, {"given", empty}});
  CHECK(outputs.value("filled").sequence() == std::vector{number(0), number(1), number(2)});
  CHECK(outputs["last"] == number(2));
  CHECK(empty.sequence().empty());
  CHECK_FAILS(model.run({{"n", number(0)}, {"given", empty}}), invalid_argument,
              "the sequence is empty");
}

TEST_CASE("Faults inside ONNX bodies are named", "[onnx]") {
  const auto branching = [](const std::string& then, const std::string& otherwise) {
    return "g (bool c, float[1] x) => (float[] y) { [choice] y = If(c) <then_branch = t () => " +
           then + ", else_branch = e () => " + otherwise + "> }";
  };
  const auto compile = [](const std::string& text) {
    const Scratch folder;
    runtime().load(folder.write("model.onnx", onnx_model(text)));
  };
  const std::string negation = "(float[] a) { a = Neg(x) }";
  CHECK_FAILS(compile(branching(negation, "(float[] b) { [odd] b = example.Odd(x) }")), unsupported,
              R"(at node "choice/odd")");
  CHECK_FAILS(compile(branching(negation, "(bool b) { b = Not(c) }")), invalid_model,
              R"(If "choice")");
  CHECK_FAILS(compile(branching(negation, "(float[] b) { [thief] b = Neg(a) }")), invalid_model,
              "thief");
  CHECK_FAILS(compile(branching(negation, "(float[] b) { b = Neg(y) }")), invalid_model, "cycle");

  std::string nested = negation;
  for (int depth = 0; depth < 32; ++depth) {
    nested = fmt::format(
        "(float[] z) {{ [deep] z = If(c) <then_branch = t () => {}, else_branch = e () => {}> }}",
        nested, negation);
  }
  CHECK_FAILS(compile(branching(nested, negation)), unsupported, "nested more than 32 deep");
}

}  // namespace troupe::test
