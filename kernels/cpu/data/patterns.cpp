// Operators whose elements follow from their positions.

#include <algorithm>

#include "kernels/cpu/registry.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::kernels::cpu {
namespace {

void trilu(Call& call) {
  const Tensor& x = call.input(0);
  const std::int64_t rows = x.shape()[x.rank() - 2];
  const std::int64_t columns = x.shape().back();
  const bool upper = call.op<ops::Trilu>().upper;
  const std::int64_t k =
      std::clamp(call.has(1) ? call.input(1).item<std::int64_t>() : 0, -rows, columns);
  const Tensor& y = call.output();
  dispatch_width(x.dtype(), [&]<class T>() {
    for (std::int64_t line = 0; line < x.size() / columns; ++line) {
      const std::int64_t edge =
          std::clamp<std::int64_t>(line % rows + k + (upper ? 0 : 1), 0, columns);
      for (std::int64_t column = 0, at = line * columns; column < columns; ++column, ++at) {
        data_of<T>(y)[at] = (column >= edge) == upper ? data_of<T>(x)[at] : T{};
      }
    }
  });
}

void range(Call& call) {
  const Tensor& result = call.output();
  dispatch(NumberTypes{}, result.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
    const auto start = static_cast<Wide>(+call.input(0).item<T>());
    const auto delta = static_cast<Wide>(+call.input(2).item<T>());
    for (std::int64_t index = 0, count = result.size(); index < count; ++index) {
      data_of<T>(result)[index] = static_cast<T>(start + static_cast<Wide>(index) * delta);
    }
  });
}

}  // namespace

void add_pattern_kernels(KernelRegistry& registry) {
  registry.add<ops::Trilu>(trilu);
  registry.add<ops::Range>(range);
}

}  // namespace troupe::kernels::cpu
