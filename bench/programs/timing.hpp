#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

inline double seconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A line of /proc/self/status.
inline double megabytes(std::string_view label) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::stod(line.substr(label.size())) / 1024;
  }
  return 0;
}

/// Medians over the turns: of a contender's figure, and of its ratio to the first one's in that
/// turn.
struct Standing {
  double figure;
  double ratio;
};

/// Has each contender give a figure in turn, once to warm up and then `turns` times.
inline std::vector<Standing> take_turns(int turns,
                                        const std::vector<std::function<double()>>& contenders) {
  std::vector<std::vector<double>> figures(contenders.size());
  for (const auto& measure : contenders) measure();
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t each = 0; each < contenders.size(); ++each)
      figures[each].push_back(contenders[each]());
  }
  std::vector<Standing> standings;
  for (const std::vector<double>& own : figures) {
    std::vector<double> ratios(own.size());
    std::ranges::transform(own, figures[0], ratios.begin(), std::divides());
    standings.push_back({median(own), median(ratios)});
  }
  return standings;
}

}  // namespace bench
