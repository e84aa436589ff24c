#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "troupe/observer.hpp"

namespace troupe::actors {

class Program;

/// A model's monitor.
class Monitoring {
 public:
  /// Throws for bad options.
  Monitoring(Monitor callback, const MonitorOptions& options);

  bool takes_next_request() { return requests_++ % every_ == 0; }
  bool wants_inputs() const { return wants_inputs_; }
  bool wants(const std::string& name) const { return matches_(name); }

  /// Waits until no other thread is in the callback, and calls it.
  void show(const Monitored& monitored);

  std::shared_ptr<const Program> program;

 private:
  const Monitor callback_;
  const std::function<bool(const std::string&)> matches_;
  const bool wants_inputs_;
  const std::uint64_t every_;
  std::atomic<std::uint64_t> requests_ = 0;
  std::recursive_mutex mutex_;
};

}  // namespace troupe::actors
