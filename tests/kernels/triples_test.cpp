// Products in triples, on any CPU. The expected values are those of plain loops in float64.

#include <cmath>
#include <limits>

#include "kernels/cpu/products/panel_matrix.hpp"
#include "tests/support/alone.hpp"
#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

using kernels::cpu::PanelMatrix;

class Triples {
 public:
  explicit Triples(const Tensor& weights)
      : matrix_(context_, weights, PanelMatrix::Form::triples), weights_(weights) {}

  const PanelMatrix& matrix() const { return matrix_; }
  bool were_taken() const { return matrix_.form() == PanelMatrix::Form::triples; }

  Tensor operator()(const Tensor& x) const {
    Tensor y = Tensor::zeros(DType::float32, {x.shape()[0], matrix_.columns()});
    matrix_.multiply(context_, x, {data_of<float>(y), matrix_.columns()});
    return y;
  }
  Tensor exact(const Tensor& x) const {
    return evaluate(ops::MatMul{}, {x.cast(DType::float64), weights_.cast(DType::float64)});
  }

 private:
  Alone alone_;
  kernels::Context context_{alone_, BufferPool::uncached()};
  PanelMatrix matrix_;
  Tensor weights_;
};

/// Noise, of which `change(value, row, column)` makes each element.
template <class Change>
Tensor changed_noise(std::int64_t rows, std::int64_t columns, const Change& change) {
  Tensor values = random({rows, columns});
  for (std::int64_t index = 0; float& value : values.edit<float>()) {
    value = change(value, index / columns, index % columns);
    ++index;
  }
  return values;
}

/// From 1e-6 to 1e6.
float unit_of(std::int64_t index) { return std::pow(10.0F, static_cast<float>(index % 13 - 6)); }

Tensor slice_of(const Tensor& matrix, std::size_t axis, std::int64_t index) {
  return narrow(matrix, axis, index, 1).contiguous();
}

}  // namespace

TEST_CASE("Triples cover every height of band, width of strip and depth of slab", "[triples]") {
  const EveryInstructionSet each;
  for (const auto& [depth, columns] :
       {std::pair(47, 1), {48, 16}, {49, 17}, {50, 33}, {64, 300}, {769, 48}, {1700, 131}}) {
    CAPTURE(depth, columns);
    const Tensor weights = random({depth, columns});
    const Triples product(weights);
    REQUIRE(product.were_taken());
    const Tensor x = random({23, depth});
    const Tensor all = product(x);
    CHECK_THAT(all, Near(product.exact(x), 2e-6));
    // A row has the same bits whichever others are beside it.
    for (std::int64_t rows = 1; rows <= 11; ++rows)
      CHECK(product(narrow(x, 0, 5, rows).contiguous()) == narrow(all, 0, 5, rows).contiguous());

    const Tensor column = Tensor::zeros(DType::float32, {depth, 1});
    product.matrix().read_column(columns - 1, data_of<float>(column));
    CHECK(column == slice_of(weights, 1, columns - 1));
  }
}

TEST_CASE("Triples keep their precision whatever the units of rows, features and columns",
          "[triples]") {
  const EveryInstructionSet each;
  // Every seventh feature is ignored, and holds rubbish.
  const Triples product(changed_noise(200, 260, [](float w, std::int64_t k, std::int64_t column) {
    return k % 7 == 0 || column == 3 ? 0 : w / unit_of(k) * unit_of(column);
  }));
  REQUIRE(product.were_taken());
  const std::array sizes{1.0F, 1e-8F, 1e8F, 1e-22F, 1e22F, 0.0F};
  const Tensor x = changed_noise(6, 200, [&](float value, std::int64_t row, std::int64_t k) {
    return k % 7 == 0 ? sizes[row] * 1e12F : std::abs(value) * unit_of(k) * sizes[row];
  });
  const Tensor units = changed_noise(
      1, 260,
      [](float /*noise*/, std::int64_t /*row*/, std::int64_t column) { return unit_of(column); });
  const auto level = [&](const Tensor& y, std::int64_t row) {
    return evaluate(ops::Div{},
                    {slice_of(y, 0, row).cast(DType::float64), units.cast(DType::float64)});
  };
  const Tensor y = product(x);
  for (std::int64_t row = 0; row < 5; ++row)
    CHECK_THAT(level(y, row), Near(level(product.exact(x), row), 3e-6));
  CHECK(slice_of(y, 0, 5) == Tensor::zeros(DType::float32, {1, 260}));
  CHECK(slice_of(y, 1, 3) == Tensor::zeros(DType::float32, {6, 1}));
}

TEST_CASE("A huge feature that a few columns favour leaves the others their precision",
          "[triples]") {
  const EveryInstructionSet each;
  // A quarter of the columns weigh the first feature heavily, and the rest hardly at all.
  const Triples product(changed_noise(192, 256, [](float w, std::int64_t k, std::int64_t column) {
    return k > 0 ? w : w * (column % 4 == 0 ? 10.0F : 0.02F);
  }));
  REQUIRE(product.were_taken());
  const Tensor x = changed_noise(40, 192, [](float value, std::int64_t /*row*/, std::int64_t k) {
    return k > 0 ? value : 100 * value;
  });
  for (const std::int64_t column : {1, 102, 255})
    CHECK_THAT(slice_of(product(x), 1, column), Near(slice_of(product.exact(x), 1, column), 1e-6));
}

TEST_CASE("Infinity and NaN stay in their own rows of a product in triples", "[triples]") {
  const EveryInstructionSet each;
  const Tensor weights = random({100, 70});
  const Triples product(weights);
  const Tensor plain = random({12, 100});
  Tensor x = plain;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  x.edit<float>()[2 * 100 + 7] = infinity;
  x.edit<float>()[4 * 100 + 99] = std::numeric_limits<float>::quiet_NaN();
  const Tensor y = product(x);
  for (std::int64_t column = 0; column < 70; ++column) {
    CHECK(y.values<float>()[2L * 70 + column] ==
          weights.values<float>()[7L * 70 + column] * infinity);
    CHECK(std::isnan(y.values<float>()[4L * 70 + column]));
  }
  for (const std::int64_t row : {0, 1, 3, 5, 11})
    CHECK(slice_of(y, 0, row) == slice_of(product(plain), 0, row));
}

TEST_CASE("Weights that would lose a small result beside a large one stay plain", "[triples]") {
  const EveryInstructionSet each;
  const auto stays_plain = [](const auto& change) {
    const Triples product(changed_noise(128, 300, change));
    const Tensor x = random({3, 128});
    CHECK_THAT(product(x), Near(product.exact(x)));
    return !product.were_taken();
  };
  // A bank of filters, two layers side by side, and a column that passes one feature on.
  CHECK(stays_plain(
      [](float w, std::int64_t k, std::int64_t j) { return std::abs(k - j / 3) < 4 ? w : 0; }));
  CHECK(stays_plain(
      [](float w, std::int64_t k, std::int64_t j) { return (k < 64) == (j < 150) ? w : 0; }));
  CHECK(stays_plain(
      [](float w, std::int64_t k, std::int64_t j) { return j != 299 || k == 5 ? w : 0; }));
  // A feature that only one column reads, far from the columns that are sampled.
  CHECK(stays_plain(
      [](float w, std::int64_t k, std::int64_t j) { return k != 9 || j == 0 ? w : 0; }));
  CHECK(stays_plain([](float w, std::int64_t k, std::int64_t j) {
    return k == 9 && j == 0 ? std::numeric_limits<float>::infinity() : w;
  }));
}

}  // namespace troupe::test
