#pragma once

// Copies to and from an accelerator for which the calling thread waits.

#include "actors/devices/gpu_device.hpp"

namespace troupe::actors {

/// Both give a contiguous tensor, and throw if the work that wrote `tensor` has failed.
Tensor download(const Tensor& tensor, GpuDevice& device, const kernels::Context& host);
Tensor upload(const Tensor& tensor, GpuDevice& device, const kernels::Context& host);

}  // namespace troupe::actors
