#pragma once

#include "actors/imperative/call.hpp"
#include "actors/imperative/cell.hpp"
#include "actors/imperative/ledger.hpp"
#include "actors/imperative/slabs.hpp"
#include "graph/ir/key.hpp"
#include "support/lru_cache.hpp"

namespace troupe::actors {

class CompiledCall;

/// Puts a runtime's imperative calls in one order. Each takes the versions that its inputs have,
/// and gives its outputs new ones, in one step. The application's code never runs under its mutex.
class Dispatcher final : public Feature {
 public:
  struct Glimpse {
    Type type;
    VersionPtr version;
  };

  explicit Dispatcher(RuntimeCore& runtime);

  /// `home` is the array that says where.
  void issue(const Call& call, const Array::Cell& home);
  /// Runs a graph whose last node gives its outputs. With a `key`, it is compiled only once.
  Arrays issue(const ir::Graph& graph, const CompileOptions& options, std::span<const Array> inputs,
               const Array::Cell& home, const std::string& key = {});

  /// What an array is now. Throws for a symbolic one.
  Glimpse look_at(const Array& array);
  void overwrite(const Array& array, Tensor value);

  void wait_all();
  /// Waits for the calls in flight, and destroys the frames.
  void stop() override;

 private:
  using Lock = std::unique_lock<BriefMutex>;
  using CallCache = LruCache<std::string, std::shared_ptr<CompiledCall>>;
  static constexpr std::size_t most_calls = 1024;

  /// Finds the call in the cache or compiles it, for which it may release the lock a while.
  std::shared_ptr<CompiledCall> compiled_for(const Call& call, Device device, Lock& lock);
  /// The output types, with the help of those inputs whose values are at hand.
  static std::vector<Type> refine(const Call& call, const CompiledCall& compiled);
  /// Releases the lock.
  void enqueue(std::shared_ptr<CompiledCall> compiled, std::span<const Type> types,
               std::span<const Array> inputs, std::span<Array> outputs, const Array::Cell& home,
               Lock& lock);
  void require_open() const;
  Ledger::Period drain();

  RuntimeCore& runtime_;
  BriefMutex mutex_;
  ir::Key key_;
  CallCache cache_{most_calls};
  Slabs slabs_;
  Ledger ledger_;
  /// Those who drain take turns.
  std::mutex draining_;
};

inline Dispatcher::Glimpse look_at(const Array& array) {
  return ArrayAccess::cell(array).runtime->feature<Dispatcher>().look_at(array);
}

}  // namespace troupe::actors
