// With queries of zeros and the identity for values, attention gives its own weights. They show
// which keys each query sees.

#include <fmt/ranges.h>

#include <cmath>
#include <limits>
#include <map>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Feeds = std::vector<std::pair<std::string, Tensor>>;

/// A model of one node that gives `y`, with open dimensions.
Model attention_model(const std::string& node, const Feeds& feeds, int opset, bool optimize) {
  static const std::map<DType, std::string> names{{DType::float32, "float"},
                                                  {DType::float16, "float16"},
                                                  {DType::boolean, "bool"},
                                                  {DType::int32, "int32"},
                                                  {DType::int64, "int64"}};
  Strings ports;
  for (const auto& [name, tensor] : feeds) {
    ports.push_back(fmt::format("{}[{}] {}", names.at(tensor.dtype()),
                                fmt::join(Strings(tensor.rank(), "?"), ","), name));
  }
  const std::string text =
      fmt::format("g ({}) => (float[] y) {{ y = {} }}", fmt::join(ports, ","), node);
  const Scratch folder;
  return runtime().load(folder.write("model.onnx", onnx_model(text, opset)),
                        {.optimize = optimize});
}

Tensor attended(const std::string& node, const Feeds& feeds, int opset = 24) {
  Inputs inputs;
  for (const auto& [name, tensor] : feeds) inputs.add(name, tensor);
  const Tensor plain = attention_model(node, feeds, opset, false).run(inputs)["y"];
  const Tensor y = attention_model(node, feeds, opset, true).run(inputs)["y"];
  CHECK(to_string(y.cast(DType::boolean)) == to_string(plain.cast(DType::boolean)));
  return y;
}

Tensor blank(const Shape& shape) { return Tensor::zeros(DType::float32, shape); }

/// Rows of the identity of size 4, from `first` on, in a tensor of that shape.
Tensor unit_rows(const Shape& shape, std::int64_t first = 0) {
  Tensor rows = blank(shape);
  const std::int64_t count = shape[shape.rank() - 2];
  for (std::int64_t row = 0; row < rows.size() / 4; ++row)
    rows.edit<float>()[row * 4 + first + row % count] = 1;
  return rows;
}

/// For each query, an 'x' for each key that it sees.
std::string seen_keys(const Tensor& weights) {
  std::string picture;
  const Tensor all = weights.cast(DType::float32);
  for (std::int64_t index = 0; const float weight : all.values<float>()) {
    if (index > 0 && index % 4 == 0) picture += ' ';
    picture += std::isnan(weight) ? '?' : weight > 0 ? 'x' : '.';
    ++index;
  }
  return picture;
}

Feeds heads_with(const Feeds& more, std::int64_t batch = 1) {
  Feeds feeds{{"q", blank({batch, 1, 2, 4})},
              {"k", blank({batch, 1, 4, 4})},
              {"v", unit_rows({batch, 1, 4, 4})}};
  feeds.insert(feeds.end(), more.begin(), more.end());
  return feeds;
}

}  // namespace

TEST_CASE("Attention's causal mask starts after what is cached", "[onnx]") {
  CHECK(seen_keys(attended("Attention <is_causal = 1> (q, k, v)", heads_with({}))) == "x... xx..");
  CHECK(seen_keys(attended(R"(Attention <is_causal = 1> (q, k, v, "", "", "", n))",
                           heads_with({{"n", integers({4, 3, 1})}}, 3))) ==
        "xxx. xxxx xx.. xxx. .... x...");
  CHECK(seen_keys(attended(R"(Attention <is_causal = 1> (q, k, v, "", old_k, old_v))",
                           {{"q", blank({1, 1, 2, 4})},
                            {"k", blank({1, 1, 3, 4})},
                            {"v", unit_rows({1, 1, 3, 4}, 1)},
                            {"old_k", blank({1, 1, 1, 4})},
                            {"old_v", unit_rows({1, 1, 1, 4})}})) == "xx.. xxx.");
  CHECK(seen_keys(attended(R"(Attention <left_window_size = 1, right_window_size = 0>
                                        (q, k, v, "", "", "", n))",
                           heads_with({{"n", integers({4})}}), 25)) == ".xx. ..xx");
}

TEST_CASE("Attention gives zeros for a query that sees no key, and hides no other NaN", "[onnx]") {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  const Tensor flags = floats({2, 3}, {1, 0, 1, 0, 0, 0}).cast(DType::boolean);
  for (const Tensor& mask : {flags, floats({2, 3}, {0, hidden, 0, hidden, hidden, hidden})}) {
    Feeds feeds = heads_with({{"m", mask}});
    CHECK(attended("Attention(q, k, v, m)", feeds) ==
          floats({1, 1, 2, 4}, {0.5, 0, 0.5, 0, 0, 0, 0, 0}));
    feeds[0].second = floats({1, 1, 2, 4}, {NAN, 0, 0, 0, NAN, 0, 0, 0});
    CHECK(seen_keys(attended("Attention(q, k, v, m)", feeds)) == "???? ....");
  }
}

TEST_CASE("Attention takes a causal mask and another in float16", "[onnx]") {
  Feeds feeds = heads_with({{"m", floats({2, 4}, {0, 0, 0, 0, std::log(3.0F), 0, 0, 0})}});
  for (auto& [name, tensor] : feeds) tensor = tensor.cast(DType::float16);
  CHECK_THAT(attended("Attention <is_causal = 1> (q, k, v, m)", feeds).cast(DType::float32),
             Near(floats({1, 1, 2, 4}, {1, 0, 0, 0, 0.75, 0.25, 0, 0}), 1e-3));
}

TEST_CASE("Attention shares a head among neighbours, and is fused", "[onnx]") {
  const std::string node =
      "Attention <is_causal = 1, q_num_heads = 4, kv_num_heads = 2> (q, k, v, m)";
  const Feeds feeds{{"q", blank({1, 1, 4})},
                    {"k", blank({1, 1, 2})},
                    {"v", floats({1, 1, 2}, {5, 7})},
                    {"m", blank({1, 1})}};
  CHECK(attended(node, feeds) == floats({1, 1, 4}, {5, 5, 7, 7}));
  CHECK(std::ranges::count(actor_ops(attention_model(node, feeds, 24, true)), "Attention") == 1);
}

// The pictures are what ONNX Runtime 1.32 gives.
TEST_CASE("MultiHeadAttention lines its causal mask up as ONNX Runtime does", "[onnx]") {
  const auto picture = [](std::int64_t queries, std::int64_t keys) {
    return seen_keys(
        attended("com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (q, k, v)",
                 {{"q", blank({1, queries, 4})},
                  {"k", blank({1, keys, 4})},
                  {"v", unit_rows({1, keys, 4})}}));
  };
  CHECK(picture(3, 3) == "x... xx.. xxx.");
  CHECK(picture(3, 4) == "x... xx.. xxxx");
  CHECK(picture(1, 4) == "xxxx");
  CHECK(picture(3, 2) == "x... xx.. xx..");
}

TEST_CASE("In GroupQueryAttention no query sees a prompt's padding", "[onnx]") {
  CHECK(seen_keys(attended(R"(com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
                                  (q, q, v, "", "", last, total))",
                           {{"q", blank({2, 3, 4})},
                            {"v", unit_rows({2, 3, 4})},
                            {"last", integers({1, 2}).cast(DType::int32)},
                            {"total", integers({3}).cast(DType::int32)}})) ==
        "x... xx.. xx.. x... xx.. xxx.");
}

TEST_CASE("ONNX Runtime's Attention takes where the keys end, and then where they start",
          "[onnx]") {
  Tensor weights = blank({4, 12});
  for (std::int64_t row = 0; row < 4; ++row) weights.edit<float>()[row * 12 + 8 + row] = 1;
  CHECK(seen_keys(attended(R"(com.microsoft.Attention <num_heads = 1> (x, w, "", m))",
                           {{"x", unit_rows({1, 4, 4})},
                            {"w", weights},
                            {"m", integers({3, 1}).cast(DType::int32)}})) == ".xx. .xx. .xx. .xx.");
}

}  // namespace troupe::test
