#pragma once

// A small model to train, whose weights and batches are the same every time.

#include "tests/training/harness.hpp"

namespace troupe::test {

struct Layers {
  bool batch_norm = false;
  bool dropout = false;
  /// Adds the row of a table for the input "ids", with a sparse gradient.
  bool table = false;
};

/// From "x", [?, 1, 4, 4], and "labels" to "loss" and "scores". The label is the half of the image
/// that is brighter.
Graph classifier(const Layers& layers = {});

Inputs batch_numbered(std::int64_t number, const Layers& layers = {}, std::int64_t rows = 8);

/// Takes steps until it has taken `count` in all, and returns their losses.
std::vector<float> train_until(const Trainer& trainer, std::int64_t count,
                               const Layers& layers = {});

/// With a `tolerance` of 0, they must be equal bit for bit.
void check_same_weights(const NamedValues& actual, const NamedValues& expected,
                        double tolerance = 0);

/// A file of the folder "stored".
std::filesystem::path stored_file(const std::string& name);

}  // namespace troupe::test
