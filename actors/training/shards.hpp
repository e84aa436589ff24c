#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/ir.hpp"

namespace troupe::actors {

/// A batch cut into a share for each worker, along the first open dimension of each input. An input
/// that has none goes to all of them whole.
class Shards {
 public:
  /// Throws unless some input has such a dimension.
  static void check(const std::vector<Port>& inputs);

  /// Throws unless the values, which fit the ports, have the same number of rows.
  Shards(const std::vector<Port>& inputs, std::span<const Value> batch);

  struct Share {
    std::int64_t first_row;
    /// Of all the rows. A worker for which there is no row gets the first, and a fraction of 0.
    double fraction;
    std::vector<Value> values;
  };
  Share share(std::size_t rank, std::size_t size) const;

  /// An output for the whole batch, given that of each worker. Floats of one element are averaged,
  /// and other such numbers summed. A tensor with an open dimension is joined along the first.
  Value joined(const Port& output, std::span<const Value> parts) const;

 private:
  std::int64_t start_of(std::size_t rank, std::size_t size) const;

  std::vector<std::pair<Value, std::optional<std::size_t>>> inputs_;
  std::int64_t rows_ = dynamic;
};

}  // namespace troupe::actors
