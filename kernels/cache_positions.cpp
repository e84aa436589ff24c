#include "kernels/cache_positions.hpp"

#include <algorithm>

#include "kernels/cache.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"

namespace troupe::kernels {

CachePositions::CachePositions(const Tensor& last_positions, const Tensor& total_length,
                               std::int64_t steps, std::optional<std::int64_t> cached)
    : total(to_integers(total_length).front()), lengths(to_integers(last_positions)) {
  require(total >= steps && total - steps <= cached.value_or(total),
          "total_sequence_length is {}, but there are {} new positions and the cache has {}", total,
          steps, cached.value_or(0));
  // A first prompt is padded on the right, and so starts at 0 whatever its length.
  const bool is_first = total == steps;
  const std::int64_t least = is_first ? -1 : steps - 1;
  for (std::int64_t& length : lengths) {
    require(length >= least && length < total, "seqlens_k has {}, but must be from {} to {}",
            length, least, total - 1);
    ++length;
    starts.push_back(is_first ? 0 : length - steps);
  }
}

std::int64_t cached_length(const Tensor& past_key, const Tensor& past_value) {
  const std::int64_t cached = past_key.shape()[2];
  require(past_value.shape()[2] == cached,
          "past_value is not as long as past_key, which has {} positions", cached);
  return cached;
}

GrownCaches::GrownCaches(const Context& context, std::int64_t steps,
                         const std::array<Tensor, 4>& inputs) {
  const std::int64_t cached = cached_length(inputs[0], inputs[1]);
  const CachePositions positions(inputs[2], inputs[3], steps, cached);
  total = positions.total;
  std::vector<CacheWrite> writes;
  for (const std::int64_t start : positions.starts)
    writes.push_back({std::ssize(writes), start, steps});
  if (!writes.empty() &&
      std::ranges::count(positions.starts, writes[0].start) == std::ssize(writes))
    writes = {{CacheWrite::all_items, writes[0].start, steps}};

  for (std::size_t index = 0; index < caches.size(); ++index) {
    const Tensor& cache = caches[index] =
        open_cache(context, inputs[index], 2, std::max(total, cached), writes);
    layout.insert(layout.end(), {reinterpret_cast<std::intptr_t>(data_of(cache)),
                                 cache.strides()[0], cache.strides()[1], cache.strides()[2]});
  }
  for (std::size_t item = 0; item < positions.starts.size(); ++item)
    layout.insert(layout.end(), {positions.starts[item], positions.lengths[item]});
}

}  // namespace troupe::kernels
