// What libtroupe_cuda.so exports.

#include <limits>

#include "kernels/cuda/gpu_stream.hpp"
#include "kernels/cuda/graph_capture.hpp"
#include "kernels/cuda/registry.hpp"

namespace troupe::kernels::cuda {
namespace {

/// One runtime's use of a GPU, with a memory pool of its own.
class CudaAccelerator final : public Accelerator {
 public:
  explicit CudaAccelerator(Gpu& gpu) : gpu_(gpu) {
    const Gpu::Current current(gpu);
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, gpu.index()};
    check(cudaMemPoolCreate(&pool_, &properties));
    // Otherwise each of the application's own waits would empty the pool.
    std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept));
  }
  CudaAccelerator(const CudaAccelerator&) = delete;
  CudaAccelerator& operator=(const CudaAccelerator&) = delete;
  ~CudaAccelerator() override {
    const Gpu::Current current(gpu_);
    cudaMemPoolDestroy(pool_);
  }

  const KernelRegistry& kernels() const override { return registry(); }
  std::size_t capacity() const override { return gpu_.capacity(); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<GpuStream>(gpu_, pool_); }
  std::unique_ptr<Capture> make_capture() override { return make_graph_capture(gpu_); }

  std::byte* pin(std::size_t bytes) override {
    const Gpu::Current current(gpu_);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
    return static_cast<std::byte*>(memory);
  }
  void unpin(std::byte* memory) noexcept override {
    const Gpu::Current current(gpu_);
    cudaFreeHost(memory);
  }
  void trim() noexcept override {
    const Gpu::Current current(gpu_);
    cudaMemPoolTrimTo(pool_, 0);
  }

 private:
  Gpu& gpu_;
  cudaMemPool_t pool_ = nullptr;
};

std::unique_ptr<Accelerator> open(int index) {
  return std::make_unique<CudaAccelerator>(Gpu::open(index));
}

}  // namespace

extern "C" const AcceleratorPlugin troupe_accelerators{open, registry};

}  // namespace troupe::kernels::cuda
