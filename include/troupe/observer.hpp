#pragma once

// Watching a model run.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "troupe/error.hpp"
#include "troupe/tensor.hpp"
#include "troupe/value.hpp"

namespace troupe {

/// One run of a request, a node or a pipeline's function. Its text lasts only for the call that it
/// is given to.
struct Activity {
  using Time = std::chrono::steady_clock::time_point;

  enum class Kind : std::uint8_t {
    request,  ///< A whole model, or an imperative call.
    control,  ///< A node whose work is that of the nodes in its bodies.
    kernel,   ///< Any other node.
    stage,    ///< A call of a stage's function. Only a runtime's observers see it.
  };

  Kind kind = Kind::kernel;
  /// No other activity of the process has it.
  std::uint64_t id = 0;
  /// The id of the request that it belongs to.
  std::uint64_t request = 0;
  /// The node's name, or the graph's, or the stage's.
  std::string_view name{};
  /// Empty for a request. For a stage, its kind, such as "Map".
  std::string_view op{};
  /// The iterations and branches that it lies in, such as "decode[17]/". For a stage, the
  /// stream's key and the number of the push.
  std::string_view path{};
  Device device{};
  /// The address of the worker that ran it, or empty. Observers are told of a worker's activities
  /// when its answer has come, with their times on this machine's clock.
  std::string_view worker{};
  /// The system's number for the thread that started it.
  int thread = 0;

  /// When its last input was sent, or the request was made.
  Time ready{};
  Time started{};

  // Set by the time it stops.

  Time stopped{};
  /// Whether the thread that started it went on to other work meanwhile.
  bool left_its_thread = false;
  /// On a GPU, the stream that had its commands.
  std::optional<int> stream{};
  /// Of a node's output tensors.
  std::size_t output_bytes = 0;
  /// Null if it succeeded.
  const Error* error = nullptr;
  /// What computed a convolution or a matrix product on this machine's CPU, such as "winograd-4x4".
  /// Empty for any other activity.
  std::string_view algorithm{};
  /// For a product that waited for other requests' rows, how many it then had in all, or else 0.
  /// The wait is part of its time.
  std::int64_t shared_rows = 0;
  /// As `NodeInfo::file_op`.
  std::string_view file_op{};
  /// The types of a node's values, which last as its text does. Empty for a worker's activities.
  std::span<const Type> inputs{};
  std::span<const Type> outputs{};
  /// Of a convolution, a matrix product or fused attention by its definition, and otherwise 0.
  double multiply_adds = 0;
};

/// Is told when requests and nodes start and stop, on the threads that run them, so perhaps on
/// several at once. Observers are called in the order in which they were attached, and what one
/// throws becomes a warning.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void start(const Activity& /*activity*/) {}
  /// Follows every `start`, whether or not the activity succeeded.
  virtual void stop(const Activity& /*activity*/) {}
  /// A message has passed between the activities with these ids. Only a runtime's observers are
  /// told, after the receiver has started.
  virtual void message(std::uint64_t /*sender*/, std::uint64_t /*receiver*/) {}
};

/// Names one attachment of an observer.
enum class ObserverHandle : std::uint64_t {};

/// A tensor that a monitor is shown.
struct Monitored {
  /// `<node>_<operand>`, such as "conv0_W". Where the operand has no name of its own, it is
  /// `<node>_<index>` for an output and `<node>_input<index>` for an input.
  std::string name;
  /// Contiguous and on the CPU. It may be kept.
  Tensor tensor;
  bool is_input = false;
  std::string node{};
  std::string op{};
  /// As in `Activity`.
  std::string path{};
  std::uint64_t request = 0;
};

/// Is called for one tensor at a time. What it throws fails the node.
using Monitor = std::function<void(const Monitored&)>;

struct MonitorOptions {
  /// Whether each node's inputs are shown before it runs, as well as its outputs after.
  bool inputs = false;
  /// An ECMAScript regular expression that the start of a tensor's name must match.
  std::string pattern{};
  /// One request in this many is monitored, starting with the next.
  std::uint64_t every = 1;
};

}  // namespace troupe
