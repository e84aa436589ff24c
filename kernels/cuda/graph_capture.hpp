#pragma once

#include "kernels/cuda/gpu.hpp"

namespace troupe::kernels::cuda {

/// Records by capturing streams into a CUDA graph, in which branches and loops are conditional
/// nodes.
std::unique_ptr<Capture> make_graph_capture(Gpu& gpu);

}  // namespace troupe::kernels::cuda
