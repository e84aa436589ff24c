#pragma once

// What a comparison of an item in a batch with the same item alone can show.

#include "actors/pipeline/batching/batcher.hpp"

namespace troupe::actors {

/// For each item, a number that it shares with those that a model is likely to treat alike: they
/// are about as long, get about as much filler to have the types `padded`, and have elements of the
/// same signs and about the same magnitude. `with_neighbors` counts the rest of the batch too.
std::vector<std::size_t> profiles_of(std::span<const Arguments> items,
                                     const std::vector<Type>& padded, bool with_neighbors);

bool are_all_equal(std::span<const Arguments> items);

/// Whether two results of a model are the same, but for the order and the precision of its sums.
bool differs_by_rounding(const Tensor& batched, const Tensor& alone, Precision precision);

}  // namespace troupe::actors
