#pragma once

#include "kernels/context.hpp"

namespace troupe::test {

/// For a kernel that is called without a runtime.
class Alone final : public kernels::Threads {
 public:
  int count() const override { return 1; }
  void parallel_for(int tasks, FunctionRef<void(int)> task) override {
    for (int index = 0; index < tasks; ++index) task(index);
  }
};

}  // namespace troupe::test
