#pragma once

#include "actors/cpu_device.hpp"
#include "actors/gate.hpp"
#include "actors/host.hpp"
#include "actors/supervisors.hpp"
#include "troupe/runtime.hpp"

namespace troupe::actors {

/// What a `Runtime` is a handle to. Models share it, so it can outlast `shut_down`, but from then
/// on its gate admits nobody.
class RuntimeCore {
 public:
  RuntimeCore(const RuntimeOptions& options, Drive drive);

  /// Stops the requests in flight, waits for them, and then stops every thread.
  void shut_down();

  /// For a stepped runtime: runs jobs and supervisors until none has anything to do.
  void settle();

  Gate gate;
  Host host;
  const std::shared_ptr<CpuDevice> device;
  const DeviceSupervisor supervisor;
};

}  // namespace troupe::actors

namespace troupe {

struct RuntimeAccess {
  static Runtime make(const RuntimeOptions& options, actors::Drive drive) {
    return {options, drive};
  }
  static const std::shared_ptr<actors::RuntimeCore>& core(const Runtime& runtime);
  static Model model(std::shared_ptr<actors::LoadedModel> loaded) {
    return Model(std::move(loaded));
  }
};

}  // namespace troupe
