#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace indicators {
class ProgressBar;
}

namespace examples {

/// A bar for some steps of training, with their mean loss. It is drawn only on a terminal.
class Progress {
 public:
  Progress(const std::string& title, std::int64_t steps);
  ~Progress();

  void advance(float loss);
  /// Over the steps so far.
  double mean_loss() const { return total_loss_ / static_cast<double>(done_); }

 private:
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::int64_t steps_;
  std::int64_t done_ = 0;
  double total_loss_ = 0;
};

}  // namespace examples
