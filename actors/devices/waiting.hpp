#pragma once

// Uses of an accelerator for which the calling thread waits, with its slot given back.

#include "actors/devices/gpu_device.hpp"

namespace troupe::actors {

void wait_for(Work& work, GpuDevice& device) noexcept;

/// Both give a contiguous tensor, and throw if the work that wrote `tensor` has failed.
Tensor download(const Tensor& tensor, GpuDevice& device, const kernels::Context& host);
Tensor upload(const Tensor& tensor, GpuDevice& device, const kernels::Context& host);

}  // namespace troupe::actors
