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

/// Takes "ids" below 200 through a table of 64 columns, and through two products, of which one is
/// tied to the table. Each matrix is large enough for the `weights` option.
Graph small_weights_graph();

/// One of onnxruntime-genai's exports in tests/decoders/stored.
struct StoredDecoder {
  explicit StoredDecoder(const std::string& name);

  /// A prompt of so many tokens.
  Inputs first_step(std::int64_t count) const;

  std::filesystem::path path;
  Graph graph;
};

}  // namespace troupe::test
