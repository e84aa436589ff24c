#include "support/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "support/fail.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// The positive number that starts `file`. "max" and -1, which mean no limit, give nothing.
std::optional<double> limit_in(std::ifstream& file) {
  double number = 0;
  return file >> number && number > 0 ? std::optional(number) : std::nullopt;
}

std::optional<double> limit_in(const fs::path& path) {
  std::ifstream file(path);
  return limit_in(file);
}

template <class T>
void tighten(std::optional<T>& limit, T candidate) {
  limit = std::min(limit.value_or(candidate), candidate);
}

void tighten_by_group(ContainerLimits& limits, const fs::path& group) {
  const auto tighten_quota = [&](std::optional<double> quota, std::optional<double> period) {
    if (quota && period) tighten(limits.cpu_quota, *quota / *period);
  };
  std::ifstream cpu_max(group / "cpu.max");
  const auto quota = limit_in(cpu_max);
  tighten_quota(quota, limit_in(cpu_max));
  tighten_quota(limit_in(group / "cpu.cfs_quota_us"), limit_in(group / "cpu.cfs_period_us"));
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (const auto bytes = limit_in(group / name)) {
      tighten(limits.memory, static_cast<std::size_t>(*bytes));
    }
  }
}

}  // namespace

ContainerLimits ContainerLimits::read(const fs::path& root) {
  ContainerLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    // A container may see its own group at the mount point, so start there.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    tighten_by_group(limits, group);
    for (const fs::path& step : fs::path(path).relative_path()) {
      tighten_by_group(limits, group /= step);
    }
  }
  return limits;
}

CpuSet::CpuSet() { sched_getaffinity(0, sizeof mask_, mask_.data()); }

CpuSet::CpuSet(std::span<const int> numbers) {
  for (const int number : numbers) {
    require(number >= 0 && std::cmp_less(number, 8 * sizeof mask_), "there is no CPU {}", number);
    CPU_SET_S(number, sizeof mask_, mask_.data());
  }
  // The system grants those that the process may use. A thread of our own finds out which.
  CpuSet granted;
  std::thread([&] {
    if (sched_setaffinity(0, sizeof mask_, mask_.data()) == 0)
      granted = CpuSet();
    else
      granted.mask_ = {};
  }).join();
  for (const int number : numbers) {
    require(CPU_ISSET_S(number, sizeof mask_, granted.mask_.data()) != 0,
            "this process cannot run on CPU {}", number);
  }
}

int CpuSet::count() const { return CPU_COUNT_S(sizeof mask_, mask_.data()); }

std::vector<int> CpuSet::numbers() const {
  std::vector<int> numbers;
  for (int number = 0, wanted = count(); std::ssize(numbers) < wanted; ++number) {
    if (CPU_ISSET_S(number, sizeof mask_, mask_.data()) != 0) numbers.push_back(number);
  }
  return numbers;
}

void CpuSet::adopt() const noexcept { sched_setaffinity(0, sizeof mask_, mask_.data()); }

int usable_cpus(const ContainerLimits& limits) {
  const double allowed = std::max(CpuSet().count(), 1);
  return static_cast<int>(std::min(allowed, std::ceil(limits.cpu_quota.value_or(allowed))));
}

std::size_t usable_memory() {
  static const std::size_t bytes = [] {
    const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
    return std::min(installed, ContainerLimits::read().memory.value_or(installed));
  }();
  return bytes;
}

}  // namespace troupe
