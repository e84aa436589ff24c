#include "actors/runtime_core.hpp"

#include "messaging/fail.hpp"
#include "messaging/machine.hpp"

namespace troupe::actors {
namespace {

int slots_for(const RuntimeOptions& options) {
  constexpr int most = 1024;
  require(options.threads >= 0 && options.threads <= most,
          "threads is {}, but must be from 1 to {}, or 0 for the default", options.threads, most);
  return options.threads > 0 ? options.threads : std::min(usable_cpus(), most);
}

}  // namespace

RuntimeCore::RuntimeCore(const RuntimeOptions& options, Drive drive)
    : host(drive),
      device(std::make_shared<CpuDevice>(
          host.system(), slots_for(options),
          options.memory_limit > 0 ? options.memory_limit : usable_memory(), drive)),
      supervisor(host.system(), device) {}

void RuntimeCore::shut_down() {
  gate.close();
  if (device->threads.is_stepped()) settle();
  gate.wait_until_empty();
  device->threads.stop();
  supervisor.stop();
  host.stop();
}

void RuntimeCore::settle() {
  while (host.step() || device->threads.step()) {
  }
}

}  // namespace troupe::actors
