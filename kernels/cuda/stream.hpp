#pragma once

// What the CUDA kernels need of a queue.

#include "kernels/accelerator.hpp"
#include "kernels/cuda/program.hpp"
#include "kernels/offload.hpp"

namespace troupe::kernels::cuda {

class Libraries;

/// At least `threads`, in whole blocks.
struct Grid {
  std::int64_t threads;
  int threads_per_block = 256;
};

class Stream : public Queue {
 public:
  static Stream& of(const Context& context) {
    return static_cast<Stream&>(context.offload->queue());
  }

  virtual void run(const Program& program, Grid grid, const void* arguments) = 0;
  /// Has `body` give its commands to NVIDIA's libraries.
  virtual void call(FunctionRef<void(Libraries&)> body) = 0;

  void copy(const Tensor& source, const Tensor& target) final;
  void copy_all(std::span<const Copy> copies) final;
};

/// The dtype that generated code computes in.
inline DType widened(DType dtype) {
  return dtypes::halves.contains(dtype) ? accumulator_of(dtype) : dtype;
}

/// How many blocks of `size` it takes to cover `count`.
inline std::int64_t blocks_for(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}
/// The largest power of two, up to `most`, that divides all of `amounts`.
std::int64_t common_power_of_two(std::int64_t most, std::initializer_list<std::int64_t> amounts);
/// These two give 0 for a null tensor.
inline void* data_or_null(const Tensor& tensor) { return tensor ? data_of(tensor) : nullptr; }
std::int64_t address_of(const Tensor& tensor);
/// How many neighbours one load can take from each of some dense tensors of one dtype, whose
/// innermost axis has this length. All but the first may be null.
int pack_width(std::int64_t length, std::initializer_list<Tensor> tensors);

/// Has the node fail as `explain` says if a kernel raises the fault.
device::Fault* watch(const Context& context, Offload::Explain explain);

}  // namespace troupe::kernels::cuda
