#include "kernels/cpu/context.hpp"

#include <algorithm>

namespace troupe::cpu {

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
  const int tasks = static_cast<int>(
      std::min({worthwhile, static_cast<double>(count), static_cast<double>(workers.count())}));
  const auto start = [&](std::int64_t task) {
    return count / tasks * task + std::min(task, count % tasks);
  };
  workers.parallel_for(tasks, [&](int task) { body(start(task), start(task + 1)); });
}

}  // namespace troupe::cpu
