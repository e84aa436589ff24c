#pragma once

#include <array>

#include "actors/devices/work.hpp"
#include "actors/scheduler/spin.hpp"

namespace troupe::actors {

/// What a frame has left with an accelerator. The frame is not reused until all of it is done,
/// which also bounds how far the host can run ahead.
class Backlog {
 public:
  Backlog();
  ~Backlog();

  /// Any of the frame's actors may call these. `work` may be null.
  void add(const WorkPtr& work) noexcept;
  /// Takes over a quiet frame of a body with its backlog, so that its owner need not wait.
  void adopt(std::unique_ptr<Frame> body) noexcept;

  // For when the frame is quiet.

  /// Some work that is not done, or null.
  WorkPtr unfinished() const noexcept;
  /// Once nothing is unfinished, puts the adopted frames back in their pool.
  void clear() noexcept;

 private:
  BriefMutex mutex_;
  /// The last on each stream.
  std::array<WorkPtr, DeviceStream::most> work_;
  /// Each adopted frame holds the next as its `sibling_`.
  std::unique_ptr<Frame> adopted_;
  std::unique_ptr<Frame> sibling_;
};

}  // namespace troupe::actors
