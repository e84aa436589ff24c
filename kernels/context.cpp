#include "kernels/context.hpp"

#include <algorithm>

#include "kernels/offload.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels {

Tensor Context::allocate(DType dtype, const Shape& shape) const {
  return offload == nullptr ? troupe::allocate(memory, dtype, shape)
                            : allocate(dtype, shape, row_major(shape));
}

Tensor Context::allocate(DType dtype, const Shape& shape, const Strides& strides) const {
  if (offload == nullptr) return troupe::allocate(memory, dtype, shape, strides);
  return tensor_over(offload->allocate(byte_size(dtype, shape.element_count())), dtype, shape,
                     strides);
}

int Context::tasks_for_each_thread(double affordable) const {
  constexpr double most = 8;
  if (threads.count() == 1) return 1;
  return static_cast<int>(std::clamp(affordable / threads.count(), 1.0, most));
}

void Context::for_ranges(std::int64_t count, std::int64_t cost,
                         FunctionRef<void(std::int64_t, std::int64_t)> body) const {
  // A few microseconds, which is what it costs to involve another core.
  constexpr double least_work_per_task = 16384;
  const double worthwhile =
      static_cast<double>(count) * static_cast<double>(cost) / least_work_per_task;
  if (worthwhile < 2 || count == 1) {
    if (count > 0) body(0, count);
    return;
  }
  const double most = threads.count() * tasks_for_each_thread(worthwhile / 16);
  const int tasks = static_cast<int>(std::min({worthwhile, static_cast<double>(count), most}));
  const auto start = [&](std::int64_t task) {
    return count / tasks * task + std::min(task, count % tasks);
  };
  threads.parallel_for(tasks, [&](int task) { body(start(task), start(task + 1)); });
}

}  // namespace troupe::kernels
