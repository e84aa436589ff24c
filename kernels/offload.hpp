#pragma once

#include <cstdint>
#include <functional>

#include "messaging/tensor/buffer.hpp"
#include "support/function_ref.hpp"
#include "troupe/error.hpp"
#include "troupe/value.hpp"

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
/// its memory, nor overwrites what an input shows; and what a kernel does to prepare does not use
/// `queue`.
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
  /// A copy on the device of a tensor of the host's. A recording makes it only once. A kernel may
  /// call this while it is built, too.
  virtual Tensor upload(const Tensor& tensor) = 0;
  /// Makes the later commands wait for a tensor that is not among the kernel's inputs.
  virtual void read(const Value& value) = 0;
  /// The same for a tensor that they write to, and that the kernel has not allocated.
  virtual void write(const Tensor& target) = 0;
  /// Has `body` add commands that serve several requests. They wait for all that it reads, but do
  /// not fail with it, since each request answers for its own inputs.
  virtual void share(FunctionRef<void()> body) = 0;
  /// Says why the kernel cannot take its fast way.
  virtual void note_slow_path(std::string_view reason) = 0;
};

}  // namespace troupe::kernels
