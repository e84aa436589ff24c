// The monitors of "troupe/tools.hpp".

#include <algorithm>
#include <cmath>
#include <mutex>

#include "messaging/tensor/dtypes.hpp"
#include "support/fail.hpp"
#include "troupe/tools.hpp"

namespace troupe {

void check_finite(const Monitored& monitored) {
  if (!is_floating(monitored.tensor.dtype())) return;
  const Tensor wide = monitored.tensor.cast(accumulator_of(monitored.tensor.dtype())).contiguous();
  dispatch(FloatTypes{}, wide.dtype(), [&]<class T>() {
    const std::span<const T> values = wide.values<T>();
    const auto bad = std::ranges::find_if_not(values, [](T value) { return std::isfinite(value); });
    if (bad == values.end()) return;
    fail(ErrorCode::not_finite, "its {} {} holds {} at element {}",
         monitored.is_input ? "input" : "output", in_quotes(monitored.name),
         std::isnan(*bad) ? "NaN" : "an infinity", bad - values.begin());
  });
}

double root_mean_square(const Tensor& tensor) {
  if ((dtypes::string | dtypes::complex).contains(tensor.dtype())) return std::nan("");
  const Tensor reals = tensor.cast(DType::float64).contiguous();
  double squares = 0;
  for (const double value : reals.values<double>()) squares += value * value;
  return std::sqrt(squares / static_cast<double>(std::max<std::int64_t>(tensor.size(), 1)));
}

struct MonitorLog::State {
  std::function<double(const Tensor&)> statistic;
  std::mutex mutex{};
  std::vector<Entry> entries{};
};

MonitorLog::MonitorLog(std::function<double(const Tensor&)> statistic)
    : state_(new State{std::move(statistic)}) {
  require(state_->statistic != nullptr, "the statistic is empty");
}

void MonitorLog::operator()(const Monitored& monitored) const {
  Entry entry{monitored.request, monitored.path + monitored.name,
              state_->statistic(monitored.tensor)};
  const std::scoped_lock lock(state_->mutex);
  state_->entries.push_back(std::move(entry));
}

std::vector<MonitorLog::Entry> MonitorLog::take() const {
  const std::scoped_lock lock(state_->mutex);
  return std::exchange(state_->entries, {});
}

}  // namespace troupe
