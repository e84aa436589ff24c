#pragma once

#include <chrono>
#include <memory>

#include "actors/devices/compute_device.hpp"
#include "support/function_ref.hpp"

namespace troupe::actors {

/// After this long without a request, a device gives its idle memory back to the system.
inline constexpr std::chrono::seconds device_idle_time{5};

/// Spawns a device's actor, which makes the device with `create`, and throws what that does.
///
/// When the actor is told to exit, or hears that the device is lost, it closes the gate, which ends
/// the requests of its models. When those have left, it ends the device's threads and the models'
/// actors, and gives the memory back.
std::shared_ptr<ComputeDevice> spawn_device(caf::actor_system& system,
                                            FunctionRef<std::shared_ptr<ComputeDevice>()> create);

/// Tells the actor to exit, and does not wait.
void stop_device(const ComputeDevice& device) noexcept;

}  // namespace troupe::actors
