#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "troupe/observer.hpp"

namespace troupe::actors {

class Monitoring;
class Program;

struct Attachment {
  enum class Scope : std::uint8_t { everything, requests, node };

  std::shared_ptr<Observer> observer;
  Scope scope;
  std::string node{};
  /// Null unless requests must run this for the node to be there.
  std::shared_ptr<const Program> program{};
  /// They grow with the time of attachment, throughout the process.
  ObserverHandle handle{};
};

/// What is attached to a model or a runtime. A request keeps the snapshot that it began with.
class Watchers {
 public:
  struct Snapshot {
    std::vector<Attachment> observers;
    std::shared_ptr<Monitoring> monitor;
  };

  ObserverHandle attach(Attachment attachment);
  std::shared_ptr<Observer> detach(ObserverHandle handle);
  void set_monitor(std::shared_ptr<Monitoring> monitor);
  void clear();

  /// Null if nothing is attached.
  std::shared_ptr<const Snapshot> snapshot() const {
    if (!has_any_.load(std::memory_order_acquire)) return nullptr;
    const std::scoped_lock lock(mutex_);
    return current_;
  }

 private:
  template <class Change>
  void update(const Change& change);

  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> current_;
  std::atomic<bool> has_any_ = false;
};

}  // namespace troupe::actors
