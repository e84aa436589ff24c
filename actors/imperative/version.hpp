#pragma once

#include <atomic>
#include <caf/intrusive_ptr.hpp>
#include <memory>

#include "actors/scheduler/completion.hpp"
#include "troupe/error.hpp"
#include "troupe/event.hpp"
#include "troupe/value.hpp"

namespace troupe::actors {

class Execution;

/// The error of one imperative call. Its outputs share it, and so do those of the calls that it
/// kept from running.
struct CallFailure {
  std::shared_ptr<const Error> error;
  /// Counts the runtime's calls.
  std::uint64_t call = 0;
  /// Whether the application has been told.
  std::atomic<bool> is_thrown = false;
};

/// One value of an array, which is written once. A write gives the array a new version, so it never
/// waits for the readers of the old one.
class Version {
 public:
  /// One that `writer` will publish.
  explicit Version(const Execution* writer) : writer_(writer) {}
  explicit Version(Value known) : value(std::move(known)), published_(true) {}

  bool is_ready() const { return published_.is_done(); }
  bool listen(Waiter& waiter) noexcept { return published_.listen(waiter); }
  /// Throws inside the operator that writes it.
  void wait();
  /// Makes a version ready once its value or its failure has been set, and lets go of it before its
  /// waiters run. Returns whether there were any.
  static bool publish(caf::intrusive_ptr<Version> version, ExecutionUnit& unit) noexcept;

  /// The value of a version that is ready, moved out if nothing else can read it.
  static Value consume(caf::intrusive_ptr<Version> version) noexcept;

  Value value;
  std::shared_ptr<CallFailure> failure;

 private:
  bool is_unique() const { return references_.load(std::memory_order_acquire) == 1; }
  friend void intrusive_ptr_add_ref(Version* version) {
    version->references_.fetch_add(1, std::memory_order_relaxed);
  }
  friend void intrusive_ptr_release(Version* version) {
    if (version->is_unique() || version->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      delete version;
    }
  }

  /// Only for telling it from others.
  const Execution* writer_ = nullptr;
  Completion published_;
  std::atomic<std::size_t> references_ = 1;
};

using VersionPtr = caf::intrusive_ptr<Version>;

template <class Argument>
VersionPtr make_version(Argument argument) {
  return {new Version(std::move(argument)), false};
}

/// An event that ends when the version is ready.
Event event_for(VersionPtr version);

}  // namespace troupe::actors
