#include "actors/devices/cpu_device.hpp"

#include <algorithm>
#include <cstdlib>

#include "support/fail.hpp"
#include "support/machine.hpp"

namespace troupe::actors {
namespace {

constexpr int most_threads = 1024;
constexpr std::size_t most_cpu_devices = 256;
constexpr std::size_t most_idle_bytes = std::size_t{1} << 30;

bool is_synchronous(const RuntimeOptions& options) {
  const char* const set = std::getenv("TROUPE_SYNCHRONOUS");
  const std::string_view value = set != nullptr ? set : "";
  require(value.empty() || value == "0" || value == "1",
          "TROUPE_SYNCHRONOUS is {}, but must be 0 or 1", in_quotes(value));
  return options.synchronous || value == "1";
}

/// Fills in every device's threads, and its CPUs unless it is to share all of them.
void settle_cores(std::vector<CpuDeviceOptions>& devices) {
  std::vector<int> free = CpuSet().numbers();
  for (CpuDeviceOptions& device : devices) {
    require(device.threads >= 0 && device.threads <= most_threads,
            "threads is {}, but must be from 1 to {}, or 0 for the default", device.threads,
            most_threads);
    if (device.cpus.empty()) continue;
    if (device.threads == 0) device.threads = std::min(CpuSet(device.cpus).count(), most_threads);
    for (const int cpu : device.cpus) std::erase(free, cpu);
  }

  CpuDeviceOptions& first = devices.front();
  const int kept_for_first = first.cpus.empty() ? std::max(first.threads, 1) : 0;
  int quota = usable_cpus();
  for (std::size_t index = 1; index < devices.size(); ++index) {
    CpuDeviceOptions& device = devices[index];
    quota -= device.threads = std::max(device.threads, 1);
    if (!device.cpus.empty()) continue;
    if (std::ssize(free) - device.threads < kept_for_first) {
      warn(fmt::format("there are too few CPUs to give cpu:{} its own, so it shares them", index));
      continue;
    }
    device.cpus.assign(free.end() - device.threads, free.end());
    free.resize(free.size() - device.cpus.size());
  }
  if (first.threads == 0) first.threads = std::clamp(quota, 1, most_threads);
  if (first.cpus.empty() && devices.size() > 1) first.cpus = free;
}

}  // namespace

std::vector<CpuDevice::Options> CpuDevice::divide_machine(const RuntimeOptions& options,
                                                          Drive drive) {
  std::vector<CpuDeviceOptions> wanted{{options.threads, options.cpus, options.memory_limit}};
  wanted.insert(wanted.end(), options.cpu_devices.begin(), options.cpu_devices.end());
  require(wanted.size() <= most_cpu_devices, "there are {} CPU devices, but may be at most {}",
          wanted.size(), most_cpu_devices);
  settle_cores(wanted);

  const bool is_serial = is_synchronous(options);
  std::vector<Options> devices;
  for (const auto& [count, cpus, memory_limit] : wanted) {
    devices.push_back({{.slots = is_serial ? 1 : count,
                        .cpus = cpus.empty() ? CpuSet() : CpuSet(cpus),
                        .drive = drive,
                        .is_synchronous = is_serial,
                        // A caller could be on another device's core.
                        .lends_slots = wanted.size() == 1},
                       memory_limit > 0 ? memory_limit : usable_memory()});
  }
  return devices;
}

CpuDevice::CpuDevice(int index, caf::actor_system& system, const Options& options)
    : ComputeDevice({Device::Kind::cpu, index}),
      threads(system, options.threads),
      memory(std::make_shared<BufferPool>(
          BufferPool::Options{options.memory_limit, most_idle_bytes})) {}

RuntimeCounters CpuDevice::own_counters() {
  return {.memory_in_use = memory->bytes_in_use(),
          .memory_idle = memory->bytes_idle(),
          .peak_memory = memory->most_bytes_in_use(),
          .memory_limit = memory->limit()};
}

}  // namespace troupe::actors
