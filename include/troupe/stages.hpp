#pragma once

// What a pipeline is made of.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "troupe/runtime.hpp"

namespace troupe {

/// What passes from stage to stage. Its values are called fields.
using Item = NamedValues;

/// When an item was captured, on any clock that a stream's sources share. What the stages make of
/// an item has its timestamp.
using Timestamp = std::chrono::nanoseconds;

/// What a channel does with an item when it is full.
enum class Overload : std::uint8_t {
  block,        ///< The item's sender waits, and so in the end does `push`.
  refuse,       ///< The item fails with `overloaded`.
  drop_oldest,  ///< The item that has waited longest fails with `dropped`.
  /// The same, but only one item ever waits, whatever the capacity. It starts only when the later
  /// stages are ready for it, so that it does not grow old in their channels.
  keep_latest,
};

/// Where items wait for a stage. Each stream has its own places, so none can crowd out another.
struct Channel {
  /// For each stream.
  std::size_t capacity = 16;
  Overload overload = Overload::block;
};

/// How a stage pairs the items of sources that have different rates. Each item from the first of
/// its `from` leads, and takes the fields of one partner from each of the others. A leader that has
/// no partner, and a partner that no leader took, fail with `dropped`.
struct TimeJoin {
  enum class Match : std::uint8_t {
    nearest,  ///< Before or after the leader. Of two that are as near, the earlier.
    latest,   ///< The last that is not after the leader.
  };

  Match match = Match::nearest;
  /// The most by which their timestamps may differ.
  std::chrono::nanoseconds tolerance{};
  /// A leader waits until every other side has come as far as its timestamp. If a side is silent
  /// for this long, by the wall clock, the leader takes the best that is there.
  std::chrono::nanoseconds max_wait = std::chrono::seconds(1);
  /// How many items of a stream each side holds; at least 2. A full side holds up its source, or if
  /// no leader has come for `max_wait`, drops its oldest.
  std::size_t capacity = 256;
};

/// A model, or what the pipeline compiles into one.
class ModelSource {
 public:
  ModelSource(Model model);
  ModelSource(const Graph& graph, const CompileOptions& options = {});
  ModelSource(std::filesystem::path file, const CompileOptions& options = {});

 private:
  friend struct RuntimeAccess;
  std::function<Model(const std::shared_ptr<actors::RuntimeCore>&)> load_;
};

/// An output of a model that is one of its inputs for the stream's next item. No field of an item
/// goes to that input.
struct Feedback {
  std::string output;
  std::string input;
  /// For a stream's first item. Without it, zeros.
  Tensor initial{};
};

/// An axis along which items may differ in length. The stage checks padded items against the same
/// items run alone, and stops padding if the filler changes a result.
struct Padding {
  /// An input is filled up to the longest in its batch. An output is cut back to the length of the
  /// item's first padded input.
  std::string name;
  std::size_t axis = 1;
  double value = 0;
};

/// How a model's stage joins items, of any streams, into one request. An item is a batch of one.
/// Items share a batch only if their shapes are equal apart from `padding`. An item's result equals
/// its result alone, up to rounding. Where a model cannot give that, the stage runs its items
/// singly and logs why.
struct Batching {
  /// At most 4096.
  std::size_t max_size = 1;
  /// How long a batch that is not full waits for more. It waits only while another is running.
  std::chrono::nanoseconds max_wait = std::chrono::milliseconds(1);
  /// The batch axis of each input and output for which it is not the first.
  std::map<std::string, std::size_t> axes{};
  std::vector<Padding> padding{};
  /// Rising lengths. Items share a batch only if their first padded input fits the same one first.
  std::vector<std::int64_t> buckets{};
};

/// Passes items on from a stage. It lasts as long as the call that was given it.
class Emitter {
 public:
  /// It may wait for the next stages to catch up. Throws if the stream has been stopped or the
  /// deadline has passed.
  virtual void emit(Item item) = 0;

 protected:
  ~Emitter() = default;
};

/// What a stage keeps for one stream. It is in one call at a time.
class StreamProcessor {
 public:
  virtual ~StreamProcessor() = default;

  virtual void process(const Item& item, Emitter& out) = 0;
  /// Called after the last item, when the stream has been closed or was idle for too long.
  virtual void flush(Emitter& /*out*/) {}
};

/// What a stage can do. Several threads may call a function at once.
namespace stages {

/// Runs a model on the fields that are named like its inputs, and gives its outputs.
struct Infer {
  ModelSource model;
  /// Inputs that are the same for every item. They have no batch axis.
  Inputs constants{};
  std::vector<Feedback> feedback{};
  Batching batching{};
  /// The field for each input and output that is not named like it.
  std::map<std::string, std::string> fields{};
  /// Fields of the item that go on beside the outputs.
  std::vector<std::string> keep{};
  /// Whether all streams use the model's own state of its custom operators, one item at a time.
  /// Otherwise each stream, and each `submit`, starts with new objects and the first values of the
  /// auxiliary states.
  bool shares_state = false;
};

/// Gives one item for each.
struct Map {
  std::function<Item(const Item&)> function;
};

/// Emits any number of items for each.
struct Expand {
  std::function<void(const Item&, Emitter&)> function;
};

/// The same with state. A stream's first item makes its processor.
struct PerStream {
  std::function<std::unique_ptr<StreamProcessor>(const std::string& key)> create;
};

/// Gives one item for each that the nearest Expand or PerStream before it took. `parts` is what
/// became of the items that were emitted for `origin`, in order. For a flush, `origin` is empty.
struct Gather {
  std::function<Item(const Item& origin, const std::vector<Result>& parts)> function;
};

/// Passes each item on unchanged, to just one of the stages that read from it. The function gives
/// that stage's name. A stage that reads from several branches gets their items in order again.
struct Route {
  std::function<std::string(const Item&)> function;
};

}  // namespace stages

struct Stage {
  /// In `from`, what is pushed into a pipeline that names no sources of its own.
  static constexpr const char* input = "input";

  std::string name;
  std::variant<stages::Map, stages::Expand, stages::PerStream, stages::Gather, stages::Infer,
               stages::Route>
      work;
  /// By default the stage before it in the list. With several, it takes an item from each and joins
  /// their fields.
  std::vector<std::string> from{};
  Channel channel{};
  /// The most calls or batches under way at once; at most 1024. With 0, for a model as many as keep
  /// its threads or its workers busy, and for a function 64, and beyond those one for each stream
  /// that has none.
  std::size_t concurrency = 0;

  // These are for a function.

  /// Whether it waits for files, sockets or locks. Another thread then computes while it runs.
  bool blocks = false;
  /// The fields that it needs, and all that it gives. They are checked against the stages around it
  /// when the pipeline is built, and against each item.
  std::vector<Port> takes{};
  std::optional<std::vector<Port>> gives{};
  /// The CPU device whose threads call it. A model's stage runs where its model is placed.
  Device device{};

  // These are for a function or a model.

  /// For a Map or an Infer: it works on a stream's first item, and then on one in this many. Those
  /// between get its last good result, and an Infer's `keep` from their own fields.
  std::size_t every = 1;
  /// Has it join the items of `from` by their timestamps, rather than one by one.
  std::optional<TimeJoin> by_time{};
};

}  // namespace troupe
