// .npy, .npz and safetensors. They share a way in, so the seeds decide which is fuzzed.

#include "tests/fuzz/harness.hpp"
#include "troupe/files.hpp"

void troupe::fuzz::read(const std::filesystem::path& path) {
  for (const auto& [name, value] : read_tensors(path)) touch(value);
}
