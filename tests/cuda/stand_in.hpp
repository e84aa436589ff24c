#pragma once

// What a test can ask of the stand-in for a GPU, in tests/cuda/host.

#include <dlfcn.h>

#include "tests/support/support.hpp"

namespace troupe::test {

/// Making one skips the test, unless the stand-in has been preloaded.
class StandIn {
 public:
  StandIn() {
    if (count_ == nullptr) SKIP("it needs the stand-in for a GPU, which ./dev check cuda preloads");
  }

  /// How many there are of something, such as "kernel launches", while `work` runs.
  std::int64_t count(const char* name, const std::function<void()>& work) const {
    const std::int64_t before = count_(name);
    work();
    return count_(name) - before;
  }
  /// Has the next so many "plans" or "recordings" fail.
  void fail(const char* name, int times) const { fail_(name, times); }

 private:
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  std::int64_t (*count_)(const char*) = find<std::int64_t(const char*)>("cuda_on_host_count");
  void (*fail_)(const char*, int) = find<void(const char*, int)>("cuda_on_host_fail");
};

}  // namespace troupe::test
