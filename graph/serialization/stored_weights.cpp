#include "graph/serialization/stored_weights.hpp"

// The first picks the widest vectors that the CPU has.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include <algorithm>
#include <atomic>

#include "messaging/files/raw_tensor.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

/// Small enough to be still in the cache when it is hashed.
constexpr std::size_t checksum_piece = std::size_t{256} << 10;

}  // namespace

class StoredWeights::Weight {
 public:
  Weight(std::shared_ptr<const InputFile> file, std::uint64_t offset, std::size_t size)
      : file_(std::move(file)), offset_(offset), size_(size) {}

  bool has_checksum() const { return checksum_ != 0; }

  /// `target` has room for all of the bytes, or else for a piece, which each then overwrites.
  void read(std::span<std::byte> target) {
    if (!has_checksum()) {
      const std::uint64_t first = read_from(*file_, target);
      file_->require_unchanged();
      checksum_ = first;
      return;
    }
    try {
      read_again(*file_, target);
    } catch (const Error&) {
      // The open file is spoilt or stale, but a good copy may have taken its name.
      read_again(InputFile(file_->path()), target);
    }
  }

 private:
  /// Returns the checksum, which is never 0.
  std::uint64_t read_from(const InputFile& file, std::span<std::byte> target) const {
    std::uint64_t hash = 0;
    for (std::size_t done = 0; done < size_; done += checksum_piece) {
      const std::span<std::byte> piece =
          target.subspan(target.size() >= size_ ? done : 0, std::min(checksum_piece, size_ - done));
      file.read_unchecked(offset_ + done, piece);
      hash = XXH3_64bits_withSeed(piece.data(), piece.size(), hash);
    }
    return std::max<std::uint64_t>(hash, 1);
  }

  void read_again(const InputFile& file, std::span<std::byte> target) const {
    if (read_from(file, target) == checksum_) return;
    fail(ErrorCode::io, "cannot read {}: its weights have changed since the model was loaded",
         file.path().string());
  }

  std::shared_ptr<const InputFile> file_;
  std::uint64_t offset_;
  std::size_t size_;
  std::atomic<std::uint64_t> checksum_ = 0;
};

ConstantPtr StoredWeights::add(std::shared_ptr<const InputFile> file, std::uint64_t offset,
                               DType dtype, const Shape& shape) {
  const auto weight =
      std::make_shared<Weight>(std::move(file), offset, byte_size(dtype, shape.element_count()));
  weights_.push_back(weight);
  return std::make_shared<Constant>(
      dtype, shape, [weight, dtype, shape, weak = std::weak_ptr(staging_)] {
        const std::shared_ptr<Staging> staging = weak.lock();
        return filled_with_bytes(
            staging ? staging->take(dtype, shape) : Tensor::uninitialized(dtype, shape),
            [&](std::span<std::byte> bytes) { weight->read(bytes); });
      });
}

void StoredWeights::take_checksums() const {
  std::vector<std::byte> piece;
  for (const std::weak_ptr<Weight>& each : weights_) {
    const std::shared_ptr<Weight> weight = each.lock();
    if (!weight || weight->has_checksum()) continue;
    piece.resize(checksum_piece);
    weight->read(piece);
  }
}

}  // namespace troupe::ir
