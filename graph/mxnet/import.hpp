#pragma once

#include "troupe/graph.hpp"

namespace troupe::mxnet {

/// `params` may be empty, as for `LoadOptions`.
Graph load_checkpoint(const std::filesystem::path& symbol, const std::filesystem::path& params);

}  // namespace troupe::mxnet
