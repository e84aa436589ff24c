#pragma once

#include <atomic>
#include <utility>

#include "serving/http/message.hpp"

namespace troupe::serving {

/// Counts one body among those of all unanswered requests, for as long as it lasts.
class BodyCharge {
 public:
  BodyCharge(std::atomic<std::size_t>& total, std::size_t max_body)
      : total_(total), max_body_(max_body) {}
  BodyCharge(const BodyCharge&) = delete;
  BodyCharge& operator=(const BodyCharge&) = delete;
  ~BodyCharge() { total_ -= bytes_; }

  /// Each throws a `Refusal` unless the body may grow to this size.
  void require_room(std::size_t size) const {
    if (size <= small_body || size <= bytes_) return;
    if ((total_ - bytes_ + size - 1) / most_large_bodies < max_body_) return;
    refuse(Status::too_many_requests, "the server has no room for another large body just now");
  }
  void raise_to(std::size_t size) {
    require_room(size);
    if (size > small_body && size > bytes_) total_ += size - std::exchange(bytes_, size);
  }

 private:
  /// A body up to this size is always taken, so that uploads cannot crowd out small requests.
  static constexpr std::size_t small_body = 64 << 10;
  /// Larger ones may together be so many times the largest.
  static constexpr std::size_t most_large_bodies = 8;

  std::atomic<std::size_t>& total_;
  const std::size_t max_body_;
  std::size_t bytes_ = 0;
};

}  // namespace troupe::serving
