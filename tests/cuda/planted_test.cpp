// Faults that the stand-in must catch. Each ends the process, so CTest runs each alone, and looks
// for its message.

#include "kernels/cuda/gpu_stream.hpp"
#include "kernels/cuda/graph_capture.hpp"
#include "kernels/cuda/map.hpp"
#include "tests/cuda/stand_in.hpp"

namespace troupe::test {
namespace {

/// Runs a formula that has the address of ten floats as `x0`, and each one's position as `x1`.
void run_planted(std::string_view formula) {
  const StandIn stand_in;
  kernels::cuda::GpuStream stream(kernels::cuda::Gpu::open(0));
  std::byte* const memory = stream.allocate(10 * sizeof(float));
  kernels::cuda::map(
      stream, tensor_over(borrow_buffer(memory, {}, cuda), DType::float32, {10}, {1}), formula,
      std::array{kernels::cuda::MapInput(reinterpret_cast<std::intptr_t>(memory)),
                 kernels::cuda::MapInput::position({1})});
  stream.free(memory);
  FAIL("the fault went unnoticed");
}

}  // namespace

TEST_CASE("planted: an index that is one too high", "[.]") { run_planted("((T*)x0)[x1 + 1] = 0"); }

TEST_CASE("planted: an index that is far too high", "[.]") { run_planted("((T*)x0)[x1 * 10]"); }

TEST_CASE("planted: a misaligned load", "[.]") { run_planted("*(T*)(x0 + x1)"); }

TEST_CASE("planted: a barrier that some threads miss", "[.]") {
  run_planted("(__syncthreads(), 0)");
}

TEST_CASE("planted: an allocation under capture", "[.]") {
  const StandIn stand_in;
  kernels::cuda::make_graph_capture(kernels::cuda::Gpu::open(0))->queue().allocate(16);
  FAIL("the fault went unnoticed");
}

}  // namespace troupe::test
