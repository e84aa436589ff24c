#pragma once

// What clients and workers say to each other. Any change here, or to the internal operators, needs
// a new `protocol_version`.

#include "actors/cluster/transport/crypto.hpp"
#include "actors/nodes/affinity.hpp"
#include "graph/cluster/costs.hpp"
#include "graph/cluster/layout.hpp"
#include "troupe/worker.hpp"

namespace troupe {

constexpr Precision last_of(Precision /*any*/) { return Precision::f16; }
constexpr WeightFormat last_of(WeightFormat /*any*/) { return WeightFormat::int4; }
constexpr Activity::Kind last_of(Activity::Kind /*any*/) { return Activity::Kind::kernel; }

}  // namespace troupe

namespace troupe::actors {

inline constexpr std::uint64_t protocol_version = 4;

/// Names one loading of a shard. It is random, so only those who were told it can feed the shard,
/// and whatever is still on its way to an earlier loading finds nobody.
using ShardId = std::uint64_t;
/// Names one attempt at a call, among those of a replica.
using CallId = std::uint64_t;
/// Names some tensors that workers keep for one connection. It is never 0.
using HoldingId = std::uint64_t;

namespace protocol {

/// A worker's first message. It sends another whenever this changes.
struct Status {
  /// Tells it from any other process that has had its address.
  std::uint64_t incarnation = 0;
  std::uint32_t threads = 0;
  /// The bytes of weights that this connection may have it hold, counting those that it does.
  std::uint64_t room = 0;
  bool is_draining = false;

  static auto fields(auto& self) {
    return std::tie(self.incarnation, self.threads, self.room, self.is_draining);
  }
  friend bool operator==(const Status&, const Status&) = default;
};

struct WeightLabel {
  Digest digest{};
  DType dtype{};
  Shape shape;

  static auto fields(auto& self) { return std::tie(self.digest, self.dtype, self.shape); }
};

/// Another shard, to which one sends a `Feed` or else a `Deposit` for each call.
struct Forward {
  std::string address;
  std::uint64_t incarnation = 0;
  ShardId shard = 0;
  ir::Handovers handovers;
  bool is_deposit = false;

  static auto fields(auto& self) {
    return std::tie(self.address, self.incarnation, self.shard, self.handovers, self.is_deposit);
  }
};

/// The place of a shard in a team that trains. Its forwards are then the other ranks, in order.
struct Membership {
  std::uint32_t rank = 0;
  std::uint32_t variables = 0;

  static auto fields(auto& self) { return std::tie(self.rank, self.variables); }
};

/// Is answered by any number of `Fetch`es, and then by `Loaded` or `Broken`.
struct Load {
  ShardId shard = 0;
  Device device{};
  Precision precision{};
  bool optimize = false;
  int loop_window = 0;
  WeightFormat weight_format{};
  wire::Parcel graph{};
  std::vector<WeightLabel> weights{};
  /// How many `Feed`s each call brings: one from the client, and one from each shard that forwards.
  std::uint32_t senders = 0;
  ir::Handovers results{};
  std::vector<Forward> forwards{};
  std::optional<Membership> membership{};
  /// The outputs that it feeds in the 16 bits of its precision.
  std::vector<std::uint32_t> narrowed{};
  /// Whether it will be asked to keep outputs, which then stay on its device.
  bool keeps_outputs = false;

  static auto fields(auto& self) {
    return std::tie(self.shard, self.device, self.precision, self.optimize, self.loop_window,
                    self.weight_format, self.graph, self.weights, self.senders, self.results,
                    self.forwards, self.membership, self.narrowed, self.keeps_outputs);
  }
};

struct Fetch {
  ShardId shard = 0;
  std::uint32_t number = 0;

  static auto fields(auto& self) { return std::tie(self.shard, self.number); }
};

struct Weight {
  ShardId shard = 0;
  std::uint32_t number = 0;
  Tensor tensor;

  static auto fields(auto& self) { return std::tie(self.shard, self.number, self.tensor); }
};

struct Loaded {
  ShardId shard = 0;

  static auto fields(auto& self) { return std::tie(self.shard); }
};

/// The shard could not be loaded, or can no longer serve.
struct Broken {
  ShardId shard = 0;
  std::optional<Error> error;
  /// The shard that it cannot reach, if that is why.
  std::optional<ShardId> unreachable{};

  static auto fields(auto& self) { return std::tie(self.shard, self.error, self.unreachable); }
};

struct Unload {
  ShardId shard = 0;

  static auto fields(auto& self) { return std::tie(self.shard); }
};

/// A value, with its number at the receiver.
struct Slot {
  std::uint32_t number = 0;
  Value value;
  /// Whether it is float32 that has been rounded to 16 bits for the journey.
  bool is_narrowed = false;

  static auto fields(auto& self) { return std::tie(self.number, self.value, self.is_narrowed); }
};

/// An input that the worker holds already.
struct Recall {
  std::uint32_t input = 0;
  HoldingId holding = 0;
  std::uint32_t number = 0;
  /// It may be less than the tensor's along any axis.
  Shape shape;

  static auto fields(auto& self) {
    return std::tie(self.input, self.holding, self.number, self.shape);
  }
};

/// Which of a call's results stay on the worker.
struct Keeping {
  /// 0 if none does.
  HoldingId holding = 0;
  std::vector<std::uint32_t> results{};
  /// Whether the client gets them too.
  bool is_snapshot = false;

  static auto fields(auto& self) { return std::tie(self.holding, self.results, self.is_snapshot); }
};

/// Some of a call's inputs. Each sender sends exactly one, whatever has happened.
struct Feed {
  ShardId shard = 0;
  CallId call = 0;
  std::vector<Slot> values{};
  /// An earlier shard has failed, and has told the client so.
  bool is_skipped = false;
  bool is_traced = false;
  /// In training, the last call whose step counted, or 0 if this one brings the variables.
  CallId accepted = 0;
  /// From the client: whose state the call uses, or 0 for the shard's own.
  StreamId stream = 0;
  // These too come only from the client.
  std::vector<Recall> recalls{};
  Keeping keeping{};
  /// As in a `Release`, which this saves.
  std::vector<HoldingId> released{};
  /// Unless it is 0, the call waits while the shard is running so many.
  std::uint32_t most_running = 0;

  static auto fields(auto& self) {
    return std::tie(self.shard, self.call, self.values, self.is_skipped, self.is_traced,
                    self.accepted, self.stream, self.recalls, self.keeping, self.released,
                    self.most_running);
  }
};

/// Carried values for a shard's worker to keep. The shard sends its client a receipt.
struct Deposit {
  ShardId shard = 0;
  CallId call = 0;
  HoldingId holding = 0;
  std::vector<Slot> values{};

  static auto fields(auto& self) {
    return std::tie(self.shard, self.call, self.holding, self.values);
  }
};

/// Tensors that later calls will recall.
struct Hold {
  HoldingId holding = 0;
  std::vector<Slot> values{};

  static auto fields(auto& self) { return std::tie(self.holding, self.values); }
};

struct Release {
  std::vector<HoldingId> holdings{};

  static auto fields(auto& self) { return std::tie(self.holdings); }
};

/// Is answered by the `Contents` of the same `errand`.
struct Read {
  std::uint64_t errand = 0;
  HoldingId holding = 0;
  std::vector<std::uint32_t> numbers{};

  static auto fields(auto& self) { return std::tie(self.errand, self.holding, self.numbers); }
};

struct Contents {
  std::uint64_t errand = 0;
  std::optional<Error> error{};
  std::vector<Slot> values{};

  static auto fields(auto& self) { return std::tie(self.errand, self.error, self.values); }
};

/// From one member of a team to another.
struct Share {
  ShardId shard = 0;
  CallId call = 0;
  std::int64_t exchange = 0;
  std::uint32_t sender = 0;
  Value value;

  static auto fields(auto& self) {
    return std::tie(self.shard, self.call, self.exchange, self.sender, self.value);
  }
};

struct Cancel {
  ShardId shard = 0;
  CallId call = 0;

  static auto fields(auto& self) { return std::tie(self.shard, self.call); }
};

/// A stream that had a state of its own has ended.
struct Forget {
  ShardId shard = 0;
  StreamId stream = 0;

  static auto fields(auto& self) { return std::tie(self.shard, self.stream); }
};

/// A call that asks for the auxiliary states.
struct ReadStates {
  ShardId shard = 0;
  CallId call = 0;

  static auto fields(auto& self) { return std::tie(self.shard, self.call); }
};

struct State {
  std::string name;
  Value value;

  static auto fields(auto& self) { return std::tie(self.name, self.value); }
};

/// An `Activity` that owns its text. Its times are nanoseconds on its worker's steady clock.
struct Span {
  Activity::Kind kind{};
  std::uint64_t id = 0;
  std::string name;
  std::string op;
  std::string path;
  Device device;
  int thread = 0;
  std::int64_t ready = 0;
  std::int64_t started = 0;
  std::int64_t stopped = 0;
  bool left_its_thread = false;
  std::optional<int> stream;
  std::uint64_t output_bytes = 0;
  std::int64_t shared_rows = 0;
  std::optional<Error> error;

  static auto fields(auto& self) {
    return std::tie(self.kind, self.id, self.name, self.op, self.path, self.device, self.thread,
                    self.ready, self.started, self.stopped, self.left_its_thread, self.stream,
                    self.output_bytes, self.shared_rows, self.error);
  }
};

/// A message between two spans.
struct Arrow {
  std::uint64_t sender = 0;
  std::uint64_t receiver = 0;

  static auto fields(auto& self) { return std::tie(self.sender, self.receiver); }
};

struct Timeline {
  std::vector<Span> spans;
  std::vector<Arrow> arrows;

  static auto fields(auto& self) { return std::tie(self.spans, self.arrows); }
};

/// A result that has stayed on the worker.
struct Kept {
  std::uint32_t number = 0;
  DType dtype{};
  Shape shape;

  static auto fields(auto& self) { return std::tie(self.number, self.dtype, self.shape); }
};

/// Each shard sends the client exactly one for each call, and a receipt for each deposit.
struct Reply {
  ShardId shard = 0;
  CallId call = 0;
  std::optional<Error> error{};
  std::vector<Slot> values{};
  std::vector<State> states{};
  Timeline timeline{};
  std::vector<Kept> kept{};
  bool is_receipt = false;
  /// How long the shard has had calls running since its last reply.
  std::uint64_t busy_nanoseconds = 0;
  /// Of the tensors that came to it for this call.
  std::uint64_t received_bytes = 0;

  static auto fields(auto& self) {
    return std::tie(self.shard, self.call, self.error, self.values, self.states, self.timeline,
                    self.kept, self.is_receipt, self.busy_nanoseconds, self.received_bytes);
  }
};

/// Bytes to time a link with. It is answered by an `Echo`.
struct Probe {
  Tensor padding{};

  static auto fields(auto& self) { return std::tie(self.padding); }
};

struct Echo {
  static auto fields(auto& /*self*/) { return std::tie(); }
};

/// Is answered by a `Report`. A connection may have one under way.
struct Inquiry {
  /// A worker to time the link to, or "".
  std::string neighbour{};
  std::uint64_t incarnation = 0;

  static auto fields(auto& self) { return std::tie(self.neighbour, self.incarnation); }
};

struct ShardReport : ShardStatus {
  static auto fields(auto& self) {
    return std::tie(self.model, self.device, self.weight_bytes, self.running);
  }
};

struct Report {
  /// Its address, its error, its shards and its links are left blank.
  WorkerStatus status{};
  std::vector<ShardReport> shards{};
  /// Nothing if the neighbour could not be reached.
  std::optional<ir::LinkSpeed> onward{};

  static auto fields(auto& self) {
    auto& own = self.status;
    auto& counts = own.counters;
    return std::tie(own.version, own.threads, own.gigaflops, own.load, own.is_draining,
                    own.memory_in_use, own.memory_limit, own.weight_limit, counts.connections,
                    counts.parts, counts.running, counts.weight_bytes, counts.cached_bytes,
                    counts.requests, counts.received_weight_bytes, counts.received_bytes,
                    counts.sent_bytes, counts.resident_bytes, self.shards, self.onward);
  }
};

using Message = std::variant<Status, Load, Fetch, Weight, Loaded, Broken, Unload, Feed, Cancel,
                             ReadStates, Reply, Share, Forget, Deposit, Hold, Release, Read,
                             Contents, Probe, Echo, Inquiry, Report>;

/// Of its dense tensors.
std::size_t bytes_in(const Value& value);
std::size_t bytes_in(std::span<const Slot> slots);

// Both throw for a number that is out of range.
std::vector<Slot> pick(std::span<const Value> values, const ir::Handovers& handovers);
void put_into(std::span<Value> values, std::vector<Slot>& slots);

}  // namespace protocol
}  // namespace troupe::actors
