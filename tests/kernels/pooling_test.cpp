#include "kernels/simd/pooling.hpp"

#include <cmath>
#include <limits>

#include "kernels/cpu/convolution/windows.hpp"
#include "tests/support/instruction_sets.hpp"

namespace troupe::test {

TEST_CASE("MaxPool in vectors covers any window and any number of channels", "[pooling]") {
  const EveryInstructionSet each;
  const ops::MaxPool pool = GENERATE(
      ops::MaxPool{{.kernel_shape = {3, 3}, .strides = {2, 2}, .pads = {1, 1, 1, 1}}},
      ops::MaxPool{.window = {.kernel_shape = {3, 2}, .strides = {2, 3}}, .ceil_mode = true},
      ops::MaxPool{{.kernel_shape = {2, 4}, .pads = {1, 0, 0, 2}, .dilations = {3, 1}}});
  for (const Shape& shape : {Shape{1, 1, 4, 4}, Shape{2, 37, 8, 7}, Shape{1, 16, 40, 51}}) {
    const Tensor x = random(shape);
    CHECK(evaluate(pool, {x}) == evaluate(pool, {x.cast(DType::float64)}).cast(DType::float32));
  }
}

TEST_CASE("Floats of either width are put in order by their bits", "[pooling]") {
  const EveryInstructionSet each;
  constexpr float endless = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const std::array rising{-endless, -2.0F, -0x1p-130F, 0.0F, 0x1p-130F, 3.0F, endless, -nan, nan};
  std::array<std::vector<float>, 2> sides;
  std::vector<float> expected;
  for (std::size_t first = 0; first < rising.size(); ++first) {
    for (std::size_t second = 1; second < rising.size(); ++second) {
      sides[0].push_back(rising[first]);
      sides[1].push_back(rising[second]);
      expected.push_back(rising[std::max(first, second)]);
    }
  }
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);
  const Shape shape{std::ssize(expected)};
  const Tensor a = Tensor::of<float>(shape, sides[0]).cast(dtype);
  const Tensor b = Tensor::of<float>(shape, sides[1]).cast(dtype);
  const Tensor y = Tensor::zeros(dtype, shape);
  using kernels::cpu::words_of;
  const std::array<const float*, 2> starts{words_of(a), words_of(b)};
  const bool are_pairs = dtype == DType::bfloat16;
  kernels::cpu::simd::find_maxima(
      {starts.data(), 1, 2, shape[0] / (are_pairs ? 2 : 1), 0, are_pairs}, words_of(y));
  const Tensor maxima = y.cast(DType::float32);
  for (std::size_t at = 0; const float maximum : maxima.values<float>()) {
    const float wanted = expected[at++];
    CAPTURE(maximum, wanted);
    CHECK((std::isnan(wanted) ? std::isnan(maximum) : maximum == wanted));
  }
}

}  // namespace troupe::test
