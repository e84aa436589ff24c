#include "examples/common/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <indicators/progress_bar.hpp>

namespace examples {

namespace option = indicators::option;

Progress::Progress(const std::string& title, std::int64_t steps) : steps_(steps) {
  if (isatty(STDERR_FILENO) == 0) return;
  bar_ = std::make_unique<indicators::ProgressBar>(
      option::PrefixText(title + " "), option::BarWidth(30), option::ShowPercentage(true),
      option::ShowElapsedTime(true), option::ShowRemainingTime(true), option::Stream(std::cerr));
}

Progress::~Progress() = default;

void Progress::advance(float loss) {
  total_loss_ += loss;
  const auto percent = static_cast<std::size_t>(100 * ++done_ / steps_);
  if (!bar_ || percent == bar_->current()) return;
  bar_->set_option(option::PostfixText(fmt::format("loss {:.3f}", mean_loss())));
  bar_->set_progress(percent);
}

}  // namespace examples
