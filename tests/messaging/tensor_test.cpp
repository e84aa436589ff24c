#include <cmath>
#include <limits>

#include "messaging/tensor/minifloat.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

TEST_CASE("Copies of a tensor share elements until one is edited", "[tensor]") {
  const Tensor original = floats({1, 2, 3});
  Tensor copy = original;
  CHECK(copy.values<float>().data() == original.values<float>().data());

  copy.edit<float>()[0] = 9;
  CHECK(copy == floats({9, 2, 3}));
  CHECK(original == floats({1, 2, 3}));

  const float* const own = copy.values<float>().data();
  CHECK(copy.edit<float>().data() == own);
}

TEST_CASE("A tensor wraps the application's memory and never writes to it", "[tensor]") {
  auto pixels = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4, 5, 6});
  Tensor whole = Tensor::wrap<float>({2, 3}, pixels->data(), pixels);
  CHECK(whole.values<float>().data() == pixels->data());
  CHECK(pixels.use_count() == 2);

  whole.edit<float>()[0] = 9;
  CHECK(pixels->front() == 1);
  CHECK(pixels.use_count() == 1);

  const Tensor crop = Tensor::wrap(DType::float32, {2, 2}, {3, 1}, pixels->data() + 1);
  CHECK(crop == floats({2, 2}, {2, 3, 5, 6}));
  CHECK_FAILS(crop.values<float>(), invalid_argument, "contiguous()");
}

TEST_CASE("A tensor that is misused says how", "[tensor]") {
  CHECK_FAILS(floats({2, 2}, {1, 2, 3}), invalid_argument, "3 values cannot fill the shape [2, 2]");
  CHECK_FAILS(floats({1}).values<double>(), invalid_argument, "holds float32, not float64");
  CHECK_FAILS(floats({1, 2}).item<float>(), invalid_argument,
              "item needs one element, but the tensor is float32[2]");
  CHECK_FAILS(Tensor().shape(), invalid_argument, "null");
  CHECK_FAILS(Tensor::zeros(DType::float32, {dynamic}), invalid_argument, "shape [?]");
  CHECK_FAILS(Tensor::wrap<float>({1}, nullptr), invalid_argument, "null pointer");
  CHECK_FAILS(Shape::filled(13, 1), unsupported, "the limit is 12");
  CHECK_FAILS(Tensor::zeros(DType::float32, {1LL << 45}), out_of_memory, "cannot allocate");
  CHECK_FAILS(Tensor::zeros(DType::string, {1LL << 45}), out_of_memory, "cannot allocate");
  CHECK_FAILS(Tensor::zeros(DType::float32, {1LL << 40, 0, 1LL << 40}), out_of_memory,
              "more elements");
}

TEST_CASE("Reshaping a view gives what reshaping its copy gives", "[tensor]") {
  const Tensor base = random({2, 3, 4, 2});
  AxisOrder order{0, 1, 2, 3};
  int views = 0;
  do {
    const Tensor turned = transposed(base, order);
    for (const Shape& target :
         {Shape{48}, {6, 8}, {2, 24}, {4, 1, 12}, {2, 2, 2, 2, 3}, {3, 2, 2, 4}}) {
      const Tensor reshaped = turned.reshape(target);
      REQUIRE(reshaped == clone(turned).reshape(target));
      views += data_of(reshaped) == data_of(base) ? 1 : 0;
    }
  } while (std::next_permutation(&order[0], &order[0] + 4));
  CHECK(views > 6);
}

TEST_CASE("A walk visits the same elements however it is cut", "[tensor]") {
  const RowWalk walk({2, 3, 4}, {Strides{12, 4, 1}, Strides{0, 1, 3}});
  const std::int64_t cut = GENERATE(0, 1, 4, 7, 23);
  std::vector<std::int64_t> seen;
  const auto record = [&](const RowWalk::Offsets& at) { seen.push_back(at[1]); };
  walk.visit_each(0, cut, record);
  walk.visit_each(cut, 24, record);
  CHECK(seen == std::vector<std::int64_t>{0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11,
                                          0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11});
}

TEST_CASE("Casts round to even, clamp floats and keep large integers", "[tensor]") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  // Above 2048, float16 counts in twos. 65520 is halfway to the value after its largest.
  CHECK(floats({2049, 2051, 65519, 65520}).cast(DType::float16).cast(DType::float32) ==
        floats({2048, 2052, 65504, std::numeric_limits<float>::infinity()}));
  CHECK(floats({-1.9F, 300, -300, nan}).cast(DType::int8) ==
        Tensor::of<std::int8_t>({4}, {-1, 127, -128, 0}));
  CHECK(Tensor::scalar<std::string>("9007199254740993").cast(DType::int64).item<std::int64_t>() ==
        9007199254740993);
  CHECK(floats({0.1F}).cast(DType::string) == Tensor::of<std::string>({1}, {"0.1"}));
  CHECK(integers({-8, 7, -1}).cast(DType::int4).cast(DType::int64) == integers({-8, 7, -1}));
  CHECK_FAILS(Tensor::scalar<std::string>("1x").cast(DType::float32), invalid_argument, R"("1x")");
}

TEST_CASE("Every number of every narrow float survives decoding and encoding", "[tensor]") {
  const DType dtype =
      GENERATE(DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e4m3fnuz,
               DType::float8_e5m2, DType::float8_e5m2fnuz, DType::float8_e8m0, DType::float4_e2m1);
  CAPTURE(to_string(dtype));
  std::vector<std::uint32_t> changed;
  for (std::uint32_t bits = 0; bits < 1U << bit_width(dtype); ++bits) {
    const double value = decode_minifloat(dtype, bits);
    if (!std::isnan(value) && encode_minifloat(dtype, value, {.saturate = false}) != bits)
      changed.push_back(bits);
  }
  CHECK(changed.empty());
}

TEST_CASE("Named values are replaced in place, appended and erased", "[tensor]") {
  NamedValues values{{"a", floats({1})}, {"b", floats({2})}};
  values.set("a", floats({3}));
  values.set("c", floats({4}));
  CHECK(values.erase("b"));
  CHECK_FALSE(values.erase("b"));
  REQUIRE(values.size() == 2);
  CHECK(values[0] == floats({3}));
  CHECK(values[1] == floats({4}));
}

TEST_CASE("A tensor prints its type and first elements", "[tensor]") {
  CHECK(to_string(floats({2, 2}, {1, 2.5, -3, 4})) == "float32[2, 2] {1, 2.5, -3, 4}");
  CHECK(to_string(Tensor::zeros(DType::uint8, {9})) == "uint8[9] {0, 0, 0, 0, 0, 0, 0, 0, ...}");
  CHECK(to_string(Tensor::scalar<std::string>("a\n")) == R"(string[] {"a\n"})");
}

}  // namespace troupe::test
