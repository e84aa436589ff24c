#include <complex>
#include <numbers>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

/// The phase of each bin, by the nodes that PyTorch exports for atan2.
Graph phases(std::int64_t length) {
  Graph graph;
  const Symbol spectrum =
      graph.add(ops::DFT{.onesided = true}, graph.input("x", DType::float32, {length, 1}));
  const auto part = [&](std::int64_t index) {
    return graph.add(ops::Gather{.axis = 1}, spectrum, graph.constant(Tensor::scalar(index)));
  };
  const Symbol real = part(0);
  const Symbol imaginary = part(1);
  const Symbol zero = graph.constant(Tensor::scalar(0.0F));
  const Symbol pi = graph.constant(Tensor::scalar(std::numbers::pi_v<float>));
  const Symbol angle = graph.add(ops::Atan{}, graph.add(ops::Div{}, imaginary, real));
  const Symbol turned =
      graph.add(ops::Where{}, graph.add(ops::Greater{}, imaginary, zero),
                graph.add(ops::Add{}, angle, pi), graph.add(ops::Sub{}, angle, pi));
  graph.output("y", graph.add(ops::Where{}, graph.add(ops::Less{}, real, zero), turned, angle));
  return graph;
}

}  // namespace

TEST_CASE("A transform of any length equals its definition", "[signal]") {
  // Products of 2, 3 and 5, primes, and lengths that have both kinds of factor.
  const std::int64_t length = GENERATE(1, 2, 3, 5, 7, 8, 14, 45, 49, 101, 400, 512);
  const bool inverse = GENERATE(false, true);
  CAPTURE(length, inverse);
  // Enough lines for several threads to share one plan.
  constexpr std::int64_t lines = 8;
  const Tensor x = random({lines, length, 2}).cast(DType::float64);
  const auto given = x.values<double>();
  const auto count = static_cast<double>(length);
  std::vector<double> expected;
  for (std::int64_t bin = 0; bin < lines * length; ++bin) {
    std::complex<double> sum;
    for (std::int64_t at = 0, first = bin / length * length; at < length; ++at) {
      const double turns = static_cast<double>(bin * at % length) / count;
      sum += std::complex(given[2 * (first + at)], given[2 * (first + at) + 1]) *
             std::polar(inverse ? 1 / count : 1, (inverse ? 2 : -2) * std::numbers::pi * turns);
    }
    expected.insert(expected.end(), {sum.real(), sum.imag()});
  }
  CHECK_THAT(evaluate(ops::DFT{.inverse = inverse}, {x}),
             Near(Tensor::of<double>(x.shape(), expected), 1e-12));
}

TEST_CASE("Rounding does not decide the phase of a real signal's real bins", "[signal]") {
  const std::int64_t length = GENERATE(3, 6, 15, 20, 400);
  const float sign = GENERATE(-1.0F, 1.0F);
  CAPTURE(length, sign);
  // Both the sum and the alternating sum have that sign.
  std::vector<float> samples(length);
  for (std::int64_t at = 0; at < length; ++at) samples[at] = sign * (at % 2 == 0 ? 0.7F : 0.2F);
  const Tensor y =
      runtime().compile(phases(length)).run({{"x", Tensor::of<float>({length, 1}, samples)}})[0];

  const float expected = sign < 0 ? std::numbers::pi_v<float> : 0;
  CHECK(y.values<float>().front() == expected);
  if (length % 2 == 0) CHECK(y.values<float>().back() == expected);
}

}  // namespace troupe::test
