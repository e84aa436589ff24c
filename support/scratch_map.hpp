#pragma once

#include <memory_resource>
#include <unordered_map>

namespace troupe {

/// A map that only grows, for one job. Its entries lie together and go at once, so a large one
/// leaves no holes in the heap for a graph's nodes to be scattered into.
template <class Key, class Mapped>
class ScratchMap : std::pmr::monotonic_buffer_resource,
                   public std::pmr::unordered_map<Key, Mapped> {
 public:
  explicit ScratchMap(std::size_t expected)
      : std::pmr::unordered_map<Key, Mapped>(expected,
                                             static_cast<std::pmr::memory_resource*>(this)) {}
};

}  // namespace troupe
