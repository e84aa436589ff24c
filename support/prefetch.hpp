#pragma once

// Hints that memory will be read soon. They never fault, and read nothing that a race could spoil.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace troupe {

inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  // g++ drops the calls to a function that does nothing but prefetch.
  asm volatile("");
}

inline void prefetch(const void* start, std::size_t bytes) {
  constexpr std::size_t line = 64;
  const auto* const first = static_cast<const std::byte*>(start);
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(start) % line;
  for (std::size_t at = 0; at < lead + bytes; at += line) prefetch_line(first - lead + at);
}

template <class T>
void prefetch(const std::vector<T>& items) {
  if (!items.empty()) prefetch(items.data(), items.size() * sizeof(T));
}

}  // namespace troupe
