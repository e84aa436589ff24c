#include <algorithm>
#include <cmath>

#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::kernels::cpu {
namespace {

/// By elimination, which overwrites the matrix.
double determinant_of(double* matrix, std::int64_t side) {
  const auto row = [&](std::int64_t number) { return std::span(matrix + number * side, side); };
  double product = 1;
  for (std::int64_t column = 0; column < side && product != 0; ++column) {
    std::int64_t pivot = column;
    for (std::int64_t other = column + 1; other < side; ++other) {
      if (std::abs(row(other)[column]) > std::abs(row(pivot)[column])) pivot = other;
    }
    if (pivot != column) std::ranges::swap_ranges(row(pivot), row(column));
    product *= pivot != column ? -row(column)[column] : row(column)[column];
    for (std::int64_t other = column + 1; other < side && product != 0; ++other) {
      const double factor = row(other)[column] / row(column)[column];
      for (std::int64_t at = column; at < side; ++at) row(other)[at] -= factor * row(column)[at];
    }
  }
  return product;
}

}  // namespace

void add_determinant_kernel(KernelRegistry& registry) {
  registry.add<ops::Det>([](Call& call) {
    const std::int64_t side = call.input(0).shape().back();
    std::vector<double> matrices = to_doubles(call.input(0));
    const Tensor y = call.context().allocate(DType::float64, call.output_shape());
    for (std::int64_t index = 0; index < y.size(); ++index) {
      data_of<double>(y)[index] = determinant_of(matrices.data() + index * side * side, side);
    }
    call.set_output(0, y);
  });
}

}  // namespace troupe::kernels::cpu
