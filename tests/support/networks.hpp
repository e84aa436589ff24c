#pragma once

// Small networks with random weights, written as exporters write them.

#include "tests/support/support.hpp"

namespace troupe::test {

/// A stem, residual and depthwise blocks, and a classifier. Its input is "images", [?, 3, ?, ?].
Graph convolutional_network();

/// Embeddings and a transformer layer.
Graph encoder_network();
/// Inputs for it, in which the end of the last sentence is masked.
Inputs sentences(std::int64_t batch, std::int64_t length);

}  // namespace troupe::test
