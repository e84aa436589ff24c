#pragma once

// Where a call of GroupQueryAttention adds to its caches. The host works that out for every device.

#include <array>
#include <vector>

#include "kernels/context.hpp"

namespace troupe::kernels {

struct CachePositions {
  /// Throws unless the two settings fit `steps` new positions, after caches that have `cached`. A
  /// sliding cache has no such length.
  CachePositions(const Tensor& last_positions, const Tensor& total_length, std::int64_t steps,
                 std::optional<std::int64_t> cached);

  std::int64_t total;
  /// For each item, how many keys it has after this call, and where the new ones go.
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> starts{};
};

/// How many positions the caches have. Throws if they differ.
std::int64_t cached_length(const Tensor& past_key, const Tensor& past_value);

/// The caches of a CachedAttention, with room for its new keys and values.
struct GrownCaches {
  /// What `layout` has for each of the two caches. After those come each item's start and length.
  enum Word : std::uint8_t {
    address,
    item_stride,
    head_stride,
    position_stride,
    words_for_a_cache
  };
  static constexpr std::int64_t layout_size(std::int64_t items) {
    return 2 * (words_for_a_cache + items);
  }

  /// `inputs` are the node's last four.
  GrownCaches(const Context& context, std::int64_t steps, const std::array<Tensor, 4>& inputs);

  std::array<Tensor, 2> caches;
  std::int64_t total = 0;
  /// All that the device's kernels know of the caches.
  std::vector<std::int64_t> layout{};
};

}  // namespace troupe::kernels
