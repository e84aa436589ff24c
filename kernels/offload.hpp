#pragma once

#include <cstdint>
#include <functional>

#include "messaging/tensor/buffer.hpp"
#include "troupe/error.hpp"
#include "troupe/tensor.hpp"

namespace troupe::kernels {

class Queue;

/// Where a kernel on an accelerator says that it met a value it cannot take, such as an index out
/// of range. It then carries on in some harmless way. The numbers mean what the kernel likes.
struct Fault {
  std::int64_t raised = 0;
  std::int64_t value = 0;
  std::int64_t axis = 0;
};

/// How a kernel reaches an accelerator. Its commands run after its inputs are ready, and its inputs
/// and what it allocates last until they have run.
///
/// The commands may be recorded rather than run. So a step never waits for the device, nor reads
/// its memory, nor overwrites an input; and what a kernel does to prepare does not use `queue`.
class Offload {
 public:
  using Explain = std::function<Error(const Fault&)>;

  virtual ~Offload() = default;

  virtual Queue& queue() = 0;
  virtual BufferRef allocate(std::size_t bytes) = 0;
  /// `Queue::copy`, for tensors that need not be the kernel's own.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;
  /// A cleared fault that this run's commands may raise. The node then fails as `explain` says.
  virtual Fault* watch(Explain explain) = 0;
};

}  // namespace troupe::kernels
