#pragma once

// What a kernel that is compiled for the host needs of the stand-in. It includes nothing, so that
// kernels compile quickly.

namespace troupe::test::host {

struct Index {
  unsigned x;
};

/// What a compiled kernel exports, as `kernel_on_host`.
struct Kernel {
  void (*run_thread)(const void* arguments);
  unsigned long argument_bytes;
  unsigned most_threads;
  const char* source;
};

extern "C" {

extern Index host_block_index;
extern Index host_thread_index;
extern Index host_block_size;

/// Each waits for the others of the block, or of the warp.
void host_barrier();
unsigned long long host_shuffle(unsigned long long bits, int lane_mask);
unsigned long long host_nanoseconds();

}  // extern "C"

/// Runs every thread of a launch.
void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, const void* arguments);

}  // namespace troupe::test::host
