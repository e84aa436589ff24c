#pragma once

#include <span>
#include <vector>

#include "graph/training/batch_splitter.hpp"

namespace troupe::actors {

/// A batch with a share for each worker. One that cannot be cut counts as a single row.
class BatchShares {
 public:
  /// It refers to both.
  BatchShares(const ir::Cut& cut, std::span<const Value> batch) : cut_(cut), batch_(batch) {}

  /// As `ir::ShareOfBatch`. A worker for which there is no row gets the first, and a fraction of 0.
  struct Share {
    std::int64_t first_row;
    std::int64_t rows;
    std::int64_t all_rows;
    double fraction;
    std::vector<Value> values;
  };
  Share share(std::size_t rank, std::size_t size) const;

  /// An output for the whole batch, given that of each worker.
  Value joined(std::size_t output, std::span<const Value> parts) const;

 private:
  std::int64_t rows() const { return std::max<std::int64_t>(cut_.rows, 1); }
  std::int64_t start_of(std::size_t rank, std::size_t size) const;

  const ir::Cut& cut_;
  const std::span<const Value> batch_;
};

}  // namespace troupe::actors
