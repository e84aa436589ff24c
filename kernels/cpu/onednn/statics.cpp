#include "kernels/cpu/onednn/statics.hpp"

#include <hwy/targets.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "kernels/cpu/onednn/primitive.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu::onednn {
namespace {

std::atomic<int> holds = 0;
std::atomic<bool> is_exiting = false;

/// `exit` destroys its thread's objects before anything else.
struct ExitWatch {
  ~ExitWatch() {
    using namespace std::chrono_literals;
    // In the child of a fork, the threads that had holds are gone.
    if (getpid() != process) return;
    is_exiting = true;
    // A signal handler may have called `exit` from inside a hold.
    const auto limit = std::chrono::steady_clock::now() + 10s;
    while (holds > 0 && std::chrono::steady_clock::now() < limit)
      std::this_thread::sleep_for(100us);
  }

  pid_t process = getpid();
};

/// Any other thread destroys its objects when it merely ends.
[[gnu::constructor]] void watch_main_thread() {
  if (gettid() == getpid()) thread_local const ExitWatch watch;
}

}  // namespace

HoldOnStatics::HoldOnStatics() {
  ++holds;
  if (!is_exiting) return;
  --holds;
  fail(ErrorCode::shut_down, "the process is exiting");
}

HoldOnStatics::~HoldOnStatics() { --holds; }

void construct_caches() {
  // This reaches the cache of kernels as well as that of primitives.
  static std::once_flag once;
  std::call_once(once,
                 [] { dnnl::set_primitive_cache_capacity(dnnl::get_primitive_cache_capacity()); });
}

void share_instruction_limit() {
  static std::once_flag once;
  std::call_once(once, [] {
    const std::int64_t best = !has_instructions(dnnl::cpu_isa::avx2)         ? HWY_SSE4
                              : has_instructions(dnnl::cpu_isa::avx512_core) ? 1
                                                                             : HWY_AVX2;
    // Highway gives better targets lower bits.
    if ((hwy::SupportedTargets() & (best - 1)) != 0) hwy::DisableTargets(best - 1);
  });
}

}  // namespace troupe::kernels::cpu::onednn
