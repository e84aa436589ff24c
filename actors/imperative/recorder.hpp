#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "actors/imperative/call.hpp"
#include "actors/imperative/cell.hpp"
#include "graph/gradients/pullback.hpp"

namespace troupe::actors {

/// The calls of a recording that depend on its arguments, in order. It holds only the values that
/// their gradients read.
struct History {
  /// Numbers the values that depend on the arguments. Others have none.
  using Slot = std::optional<std::size_t>;
  /// From the gradient of each output to that of each input. A null array stands for zeros.
  using PullBack = std::function<Arrays(const Arrays&)>;

  struct Entry {
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;
    PullBack pull_back;
  };

  std::vector<Entry> entries;
  std::size_t slot_count = 0;
};

/// What it takes to make an array like another later, without keeping its elements.
class Likeness {
 public:
  explicit Likeness(const Array& array);

  /// It waits if the shape depends on values that are yet to come.
  Type type() const;
  Array filled_with(double value) const;

 private:
  std::shared_ptr<RuntimeCore> runtime_;
  Device device_;
  Type type_;
  /// Null unless its shape is open.
  Array unsettled_;
};

/// The array itself unless it is sparse.
Array dense(const Array& array);

/// While it lives, its thread's calls run as usual, and are added to a history.
class Recorder {
 public:
  Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// The calling thread's, or null.
  static Recorder* current();

  /// Gives an array a slot, unless it has one.
  std::size_t follow(const Array& array);
  /// Gives `copy` the slot of `original`, if that has one.
  void note_copy(const Array& copy, const Array& original);
  History::Slot slot_of(const Array& array) const;
  /// Throws if the array has a slot.
  void refuse_write(const Array& array, std::string_view writer) const;

  /// These issue the call, and return false, having done nothing, if no input has a slot.
  bool issue(const Call& call, const Array::Cell& home);
  bool issue(const ir::Graph& graph, std::span<const Array> inputs, Arrays& outputs,
             const Array::Cell& home);

  /// For a call that has been issued in some other way.
  void add(std::vector<History::Slot> inputs, std::span<const Array> outputs,
           History::PullBack pull_back);
  std::vector<History::Slot> slots_of(std::span<const Array> arrays) const;

  History history;

 private:
  struct Prepared;

  /// Fills in `inputs`, which leave out the settings that became constants.
  std::shared_ptr<const Prepared> prepare(const Call& call, Device device, Arrays& inputs);
  Arrays run(const std::shared_ptr<const Prepared>& prepared, std::span<const Array> inputs,
             const Array::Cell& home);

  std::map<std::weak_ptr<Array::Cell>, std::size_t, std::owner_less<>> slots_;
  std::unordered_map<std::string, std::shared_ptr<const Prepared>> prepared_;
  /// An operator that runs on this thread meanwhile has another unit, and is not recorded.
  const ExecutionUnit* const unit_;
  Recorder* const outer_;
};

}  // namespace troupe::actors
