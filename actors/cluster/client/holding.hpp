#pragma once

// What a client knows of the tensors that its workers keep.

#include <map>
#include <mutex>

#include "actors/cluster/transport/protocol.hpp"

namespace troupe::actors {

class Claim;
struct Holding;

/// An output of a call that is to stay on the workers.
struct Stay {
  std::size_t output;
  /// With one, it stays only if every shard that reads this input would have it.
  std::optional<std::size_t> reader{};
};

/// One tensor of a holding, or its first positions.
struct Resident {
  /// Its positions of a copy of that tensor.
  Tensor part_of(const Tensor& whole) const;

  /// Null for an input that is not resident.
  std::shared_ptr<Holding> holding{};
  std::uint32_t number = 0;
  Shape shape{};
};

/// For each output of a subgraph, the workers that have it if it stays.
using Keepers = std::vector<std::vector<std::size_t>>;

/// The tensors that one call has left on the workers, or one that a loop captures. Once it has been
/// made, only the network's thread changes it, and never an entry's dtype or shape.
struct Holding {
  struct Entry {
    /// Undefined for an output that did not stay.
    DType dtype = DType::undefined;
    Shape shape{};
    /// Null unless the client has it too.
    Tensor copy{};
  };

  struct Location {
    HoldingId id = 0;
    /// By worker: which of its connections the holding belongs to.
    std::map<std::size_t, std::uint64_t> sessions{};
    /// Both are by entry. They are empty for a capture, which all of those workers have.
    std::shared_ptr<const Keepers> keepers{};
    std::vector<bool> has_stayed{};
  };

  /// What it would take to compute it again from the last snapshot.
  struct Debt {
    std::size_t calls = 0;
    double bytes = 0;
    double seconds = 0;
  };

  /// The call that made it.
  struct Recipe {
    std::size_t subgraph;
    std::vector<Value> inputs;
    std::vector<Resident> residents;
    Debt debt;
  };

  /// Throws unless the value is of the entry's type.
  void take_copy(std::size_t number, const Value& value);

  std::vector<Entry> entries;
  bool is_capture = false;
  Location location{};
  /// Null once the client has a copy of every entry, or if the model restores nothing.
  std::unique_ptr<Recipe> recipe{};
  std::weak_ptr<Claim> claim{};
};

/// The holdings whose last claim has gone. Any thread may add to it.
class Unclaimed {
 public:
  void add(std::shared_ptr<Holding> holding) {
    const std::scoped_lock lock(mutex_);
    holdings_.push_back(std::move(holding));
  }
  std::vector<std::shared_ptr<Holding>> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(holdings_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Holding>> holdings_;
};

/// Workers keep a holding while it has one of these. A later recipe needs only the holding itself.
class Claim {
 public:
  Claim(std::shared_ptr<Holding> claimed, std::shared_ptr<Unclaimed> unclaimed)
      : holding(std::move(claimed)), unclaimed_(std::move(unclaimed)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  const std::shared_ptr<Holding> holding;

 private:
  const std::shared_ptr<Unclaimed> unclaimed_;
};

}  // namespace troupe::actors
