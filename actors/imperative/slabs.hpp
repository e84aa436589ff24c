#pragma once

#include <cstddef>

namespace troupe::actors {

/// Memory for short-lived objects of one size, which one thread makes and others destroy. With
/// `malloc`, those threads would fight over a lock for each. A slab goes with its last object.
class Slabs {
 public:
  explicit Slabs(std::size_t object_size);
  Slabs(const Slabs&) = delete;
  Slabs& operator=(const Slabs&) = delete;
  ~Slabs();

  /// One thread at a time may call it.
  void* allocate();
  /// Any thread may.
  static void free(void* object) noexcept;

 private:
  struct Slab;

  const std::size_t stride_;
  Slab* current_ = nullptr;
  /// How many objects the current slab still has room for.
  std::size_t room_ = 0;
};

}  // namespace troupe::actors
