#pragma once

#include "actors/devices/gpu_device.hpp"
#include "troupe/value.hpp"

namespace troupe::actors {

class Backlog;

/// A tensor on its way to the host.
class Download {
 public:
  Download() = default;
  explicit Download(Tensor pinned) : pinned_(std::move(pinned)) {}

  /// For when the work is done: the elements, contiguous and in ordinary memory.
  Tensor take(BufferPool& memory) { return clone(std::exchange(pinned_, {}), memory); }

 private:
  Tensor pinned_;
};

/// Gathers one actor's commands into pieces of work. The first command of a piece takes a stream,
/// and `finish` gives it back, so a node that only makes a view costs the device nothing.
class Submission final : public kernels::Offload {
 public:
  /// Each piece of work goes into `backlog`, if there is one.
  Submission(GpuDevice& device, const kernels::Context& host, Backlog* backlog);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() override { finish(); }

  /// Ends the piece of work at the end of a scope.
  class Piece {
   public:
    explicit Piece(Submission& submission) : submission_(submission) {}
    Piece(const Piece&) = delete;
    Piece& operator=(const Piece&) = delete;
    ~Piece() { submission_.finish(); }

   private:
    Submission& submission_;
  };

  GpuDevice& device() const { return device_; }
  /// Its kernels' context, which allocates and copies through it.
  const kernels::Context& context() const { return context_; }

  /// Copies from the host into a dense tensor on the device.
  void upload(const Tensor& source, const Tensor& target);
  /// `Queue::copy_all`. It leaves out those that are empty.
  void copy_all(std::vector<kernels::Copy> copies);
  /// A copy of each of the tensors that is on the device, in its layout. The rest stay as they are.
  std::vector<Tensor> duplicate_all(std::span<const Tensor> tensors);
  Download download(const Tensor& source);
  /// Clears the watch's fault, and has this piece fail if it is raised.
  void watch(FaultWatch watch);
  /// Ends the piece. Null if it has no commands.
  WorkPtr finish() noexcept;

  kernels::Queue& queue() override;
  BufferRef allocate(std::size_t bytes) override;
  void copy(const Tensor& source, const Tensor& target) override;
  kernels::Fault* watch(Explain explain) override;
  /// In the same layout, if that is dense.
  Tensor upload(const Tensor& tensor) override;
  /// It does nothing unless `value` is a tensor on the device.
  void read(const Value& value) override;
  void write(const Tensor& target) override;
  /// They are a piece of their own. None may be under way.
  void share(FunctionRef<void()> body) override;
  void note_slow_path(std::string_view reason) override { device_.note_slow_path(reason); }

  /// For the faults of kernels.
  Blame blame;

 private:
  void order_after(const Work& cause);

  GpuDevice& device_;
  const kernels::Context context_;
  Backlog* const backlog_;

  /// Null until the piece has a command. From then on it holds the stream.
  WorkPtr work_;
  std::vector<WorkPtr> causes_;
  std::vector<FaultWatch> watches_;
  std::vector<BufferRef> held_;
  /// The device's own buffers, which must not be freed before they know of this piece.
  std::vector<BufferRef> read_;
  std::vector<BufferRef> written_;
};

}  // namespace troupe::actors
