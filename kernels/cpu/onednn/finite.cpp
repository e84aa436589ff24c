#include "kernels/cpu/onednn/finite.hpp"

#include <atomic>
#include <cmath>

#include "kernels/copy.hpp"
#include "kernels/simd/lines.hpp"

namespace troupe::kernels::cpu::onednn {
namespace {

bool is_finite(const Context& context, const Tensor& tensor) {
  if (tensor.dtype() != DType::float32) return true;
  const Tensor dense = in_layout(context, tensor, layout_like(tensor.shape(), tensor));
  std::atomic<bool> finite = true;
  context.for_ranges(dense.size(), 1, [&](std::int64_t first, std::int64_t last) {
    float peak = 0;
    simd::find_peaks({data_of<float>(dense) + first, 0, 1, last - first}, &peak);
    if (std::isinf(peak)) finite = false;
  });
  return finite;
}

}  // namespace

Step while_finite(Step tuned, Step general) {
  if (!tuned) return general;
  return [tuned = std::move(tuned), general = std::move(general)](Call& call) {
    (is_finite(call.context(), call.input(0)) ? tuned : general)(call);
  };
}

}  // namespace troupe::kernels::cpu::onednn
