// Inputs and outputs that are named "".

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

/// What `nodes` make of x, which is 1 to 6.
Tensor result_of_nodes(const std::string& nodes, int opset = 21, const std::string& function = "") {
  std::string text = "g (float[1, 1, 6] x) => (float[] y) {" + nodes + "}";
  if (!function.empty()) text += R"(<domain: "example", opset_import: ["" : 21]>)" + function;
  const Scratch folder;
  const Tensor y = runtime()
                       .load(folder.write("model.onnx", onnx_model(text, opset)))
                       .run({{"x", floats({1, 1, 6}, {1, 2, 3, 4, 5, 6})}})["y"];
  return y.reshape({y.size()});
}

}  // namespace

TEST_CASE("Inputs without a name ask for nothing, however many there are", "[onnx]") {
  const Tensor same = floats({1, 2, 3, 4, 5, 6});
  CHECK(result_of_nodes(R"(y = com.microsoft.MultiHeadAttention <num_heads = 2>
                               (x, x, x, "", "", "", "", "", "", ""))") == same);
  CHECK(result_of_nodes(R"(last = Constant <value = int32[1] {0}> ()
                           total = Constant <value = int32 {1}> ()
                           y = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
                               (x, x, x, "", "", last, total, "", "", "", "", "", "", ""))") ==
        same);
  CHECK(result_of_nodes(R"(y = example.F(x, "", ""))", 21, "F (a) => (b) { b = Abs(a) }") == same);
}

TEST_CASE("An input that is present is never ignored", "[onnx]") {
  CHECK_FAILS(result_of_nodes(R"(y = com.microsoft.MultiHeadAttention <num_heads = 2>
                                     (x, x, x, "", "", "", "", "", "", x))"),
              unsupported, "its input 9 is not supported");
  CHECK_FAILS(result_of_nodes("y = com.microsoft.QuickGelu(x, x)"), unsupported,
              "its input 1 is not supported");
}

TEST_CASE("An argument that a call leaves out is absent for ONNX's own functions too", "[onnx]") {
  CHECK(result_of_nodes(R"(rows = Flatten(x)
                           label = Constant <value = int64[1] {2}> ()
                           y = example.F(rows, label))",
                        21, "F (a, t, w) => (b) { b = NegativeLogLikelihoodLoss(a, t, w) }") ==
        floats({-3}));
}

TEST_CASE("An output without a name still has its place", "[onnx]") {
  CHECK(result_of_nodes(R"(a, y, "" = Split <axis = 2> (x))", 13) == floats({3, 4}));
  CHECK(result_of_nodes(R"(k = Constant <value_ints = [2]> ()  y, "" = TopK(x, k))") ==
        floats({6, 5}));
}

}  // namespace troupe::test
