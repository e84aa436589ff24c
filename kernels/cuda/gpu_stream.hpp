#pragma once

#include "kernels/cuda/gpu.hpp"

namespace troupe::kernels::cuda {

/// A CUDA graph that is ready to launch.
class GraphRecording final : public CommandGraph {
 public:
  GraphRecording(const Gpu& gpu, cudaGraph_t graph);
  GraphRecording(const GraphRecording&) = delete;
  GraphRecording& operator=(const GraphRecording&) = delete;
  ~GraphRecording() override;

  cudaGraphExec_t executable() const { return executable_; }

 private:
  const Gpu& gpu_;
  cudaGraphExec_t executable_ = nullptr;
};

/// A queue that is a CUDA stream.
class GpuStream final : public Stream {
 public:
  /// A stream that is only recorded from needs no `pool`.
  explicit GpuStream(Gpu& gpu, cudaMemPool_t pool = nullptr)
      : gpu_(gpu), pool_(pool), lease_(gpu) {}

  cudaStream_t handle() const { return lease_.stream(); }

  void wait_for(const Marker& marker) override;
  void free(std::byte* memory) noexcept override;
  std::byte* allocate(std::size_t bytes) override;
  void transfer(const std::byte* source, std::byte* target, std::size_t bytes) override;
  void launch(const CommandGraph& recording) override;
  std::unique_ptr<Marker> mark() override;
  void lend(FunctionRef<void(void*)> body) override;

  void run(const Program& program, Grid grid, const void* arguments) override;
  void call(FunctionRef<void(Libraries&)> body) override;

 private:
  Gpu& gpu_;
  cudaMemPool_t pool_;
  Gpu::Lease lease_;
};

}  // namespace troupe::kernels::cuda
