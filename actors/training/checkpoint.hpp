#pragma once

// What a trainer saves. docs/reference/formats.md has the layout.

#include <filesystem>
#include <string>

#include "troupe/value.hpp"

namespace troupe::actors {

struct Checkpoint {
  std::string optimizer;
  std::int64_t steps;
  std::uint64_t seed;
  float learning_rate;
  NamedValues tensors;
};

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws unless it has the optimiser of `like`, and tensors of just its names and types. They come
/// in its order.
Checkpoint read_checkpoint(const std::filesystem::path& path, const Checkpoint& like);

}  // namespace troupe::actors
