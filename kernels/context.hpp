#pragma once

#include <cstdint>

#include "messaging/tensor/tensor_body.hpp"
#include "support/function_ref.hpp"
#include "troupe/runtime.hpp"

namespace troupe::kernels {

class Offload;

/// The threads that a kernel may spread over.
class Threads {
 public:
  virtual ~Threads() = default;

  virtual int count() const = 0;
  /// Runs `task(0)` to `task(tasks - 1)` and waits for them. Several callers may be inside at once,
  /// and each finishes even if nobody helps it. If tasks throw, one of the exceptions is rethrown.
  virtual void parallel_for(int tasks, FunctionRef<void(int)> task) = 0;
};

/// What a device lends to the kernels that run on it.
struct Context {
  Threads& threads;
  BufferPool& memory;
  Precision precision = Precision::f32;
  /// Null on the CPU. With it, tensors are allocated and copied on an accelerator.
  Offload* offload = nullptr;

  Tensor allocate(DType dtype, const Shape& shape) const;
  /// `strides` must be dense.
  Tensor allocate(DType dtype, const Shape& shape, const Strides& strides) const;

  /// A thread that is ahead takes tasks from the others, so each should have several, if the work
  /// is enough for that. `affordable` is how many it could be cut into at hardly any cost.
  int tasks_for_each_thread(double affordable) const;
  /// Calls `body(first, last)` on ranges that cover `count` items, in parallel if that pays.
  /// `cost` is the work in one item, where adding two elements is 1.
  void for_ranges(std::int64_t count, std::int64_t cost,
                  FunctionRef<void(std::int64_t, std::int64_t)> body) const;
  /// The same, but it calls `body(item)` for each item.
  template <class Body>
  void for_each(std::int64_t count, std::int64_t cost, const Body& body) const {
    for_ranges(count, cost, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t item = first; item < last; ++item) body(item);
    });
  }
};

}  // namespace troupe::kernels
