#include <fmt/format.h>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

Model with_functions(const std::string& call, const Strings& functions) {
  std::string text = "model (float[2] x) => (float[2] y) {" + call + "}";
  for (const std::string& function : functions) {
    text += R"(<domain: "example", opset_import: ["" : 21, "example" : 1]>)" + function;
  }
  const Scratch scratch;
  return runtime().load(scratch.write("model.onnx", onnx_model(text)));
}

}  // namespace

TEST_CASE("A model's functions call each other, with attributes and their defaults", "[onnx]") {
  const Model model = with_functions(
      "y = example.Twice<first = 0.5>(x)",
      {"Leak <slope: float = 0.1> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
       "Twice <first> (a) => (b) { t = example.Leak<slope: float = @first>(a) b = example.Leak(t) "
       "}"});
  CHECK_THAT(model.run({{"x", floats({-20, 3})}})["y"], Near(floats({-1, 3})));
}

TEST_CASE("Functions that never end, or that grow too large, are refused", "[onnx]") {
  CHECK_THROWS_AS(with_functions("y = example.F(x)", {"F (a) => (b) { b = example.F(a) }"}), Error);
  Strings doubling{"F0 (a) => (b) { b = Neg(a) }"};
  for (int level = 1; level <= 25; ++level) {
    doubling.push_back(fmt::format("F{0} (a) => (b) {{ t = example.F{1}(a) b = example.F{1}(t) }}",
                                   level, level - 1));
  }
  CHECK_FAILS(with_functions("y = example.F25(x)", doubling), unsupported,
              "more than 1000000 nodes");
}

}  // namespace troupe::test
