#pragma once

#include <memory>
#include <vector>

#include "graph/ir/constant.hpp"
#include "messaging/tensor/staging.hpp"
#include "support/input_file.hpp"

namespace troupe::ir {

/// Makes the constants that stay in a model's files. Each keeps a checksum of what it first read,
/// and fails with `io` if a later read differs. Nothing else about the file matters after that.
class StoredWeights {
 public:
  /// The caller knows the elements to be there.
  ConstantPtr add(std::shared_ptr<const InputFile> file, std::uint64_t offset, DType dtype,
                  const Shape& shape);

  /// Reads those that have no checksum yet. Loading ends with this, because a first read can only
  /// go by the file's modification time.
  void take_checksums() const;

 private:
  class Weight;

  std::vector<std::weak_ptr<Weight>> weights_;
  /// For the reads that are made while this lasts.
  std::shared_ptr<Staging> staging_ = std::make_shared<Staging>();
};

}  // namespace troupe::ir
