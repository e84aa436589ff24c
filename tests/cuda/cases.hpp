#pragma once

#include "tests/support/support.hpp"

namespace troupe::test {

struct KernelCase {
  std::any op;
  std::vector<Tensor> inputs;
  std::size_t outputs = 1;
};

/// Between them they reach every CUDA kernel, and each of its paths: packed and plain loads, short
/// and long rows, and libraries with and without their epilogues. Their floats have this dtype.
std::vector<KernelCase> kernel_cases(DType floats);
/// Cases of integers and booleans.
std::vector<KernelCase> integer_cases();

/// Graphs whose nodes the passes fuse, each with a request.
std::vector<std::pair<Graph, Inputs>> fused_cases();

}  // namespace troupe::test
