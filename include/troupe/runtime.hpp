#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "troupe/array.hpp"
#include "troupe/cluster.hpp"
#include "troupe/model.hpp"

namespace troupe {

namespace actors {
class RuntimeCore;
enum class Drive : bool;
}  // namespace actors

/// One more CPU device, with threads and memory of its own.
struct CpuDeviceOptions {
  /// With 0, as many as `cpus` lists, or else one.
  int threads = 0;
  /// By default, one for each thread from the highest that no other device has. If there are too
  /// few, it shares all of them, with a warning.
  std::vector<int> cpus{};
  std::size_t memory_limit = 0;
};

/// `threads`, `cpus` and `memory_limit` are those of the device "cpu", which is also "cpu:0".
struct RuntimeOptions {
  /// How many threads may compute at once, callers of `run` included; at most 1024. With 0, as
  /// many as `cpus` lists, or else as the affinity mask and the container's CPU quota allow.
  int threads = 0;
  /// The system's numbers of the CPUs that the runtime's compute threads may run on; by default
  /// those of the thread that makes it. A caller of `run` computes where it is.
  std::vector<int> cpus{};
  /// The most bytes that tensors made by running requests may hold at once on the CPU. A request
  /// that needs more fails with `out_of_memory`. With 0, the memory of the machine or the
  /// container.
  std::size_t memory_limit = 0;
  /// Every request and imperative call runs on its caller, one node at a time, and has ended when
  /// the call returns. That is for debugging, or for an application that brings its own threads, of
  /// which any number may then compute. TROUPE_SYNCHRONOUS=1 in the environment does the same.
  bool synchronous = false;
  NetworkOptions network{};
  /// The most requests from `Model::submit` that one model may have unfinished. Another ends with
  /// `overloaded`.
  std::size_t queue_limit = 250'000;
  /// The devices "cpu:1", "cpu:2" and so on; at most 255. What is placed on one is not delayed by
  /// the load on another. By default, "cpu:0" has the CPUs that they leave. With any, a caller of
  /// `run` only waits, since it may be on another device's core.
  ///
  ///     troupe::Runtime runtime({.cpu_devices = {{.threads = 2}}});
  ///     auto urgent = runtime.load("vad.onnx", {.device = troupe::Device::parse("cpu:1")});
  std::vector<CpuDeviceOptions> cpu_devices{};
};

struct RuntimeCounters {
  // Now. Memory is in bytes, and counts what `memory_limit` does. Small tensors are counted
  // together, in steps of 32 KiB.
  std::size_t requests_in_flight = 0;
  std::size_t memory_in_use = 0;
  /// Kept for reuse. It goes back to the system when the runtime has been idle for a while.
  std::size_t memory_idle = 0;

  // Since it started. A request that was cancelled or expired has failed.
  std::size_t peak_memory = 0;
  std::uint64_t requests_succeeded = 0;
  std::uint64_t requests_failed = 0;
  /// How often one product has served several requests or iterations at once, and how many rows
  /// those products had in all.
  std::uint64_t shared_products = 0;
  std::uint64_t shared_rows = 0;

  /// What `memory_limit` came to. It is 0 for a GPU.
  std::size_t memory_limit = 0;

  /// How often a GPU has taken a slower way, because cuDNN could not plan a layer or CUDA could not
  /// record a graph. The log gives each reason, as a warning.
  std::uint64_t slow_paths = 0;
};

/// The arithmetic that float32 matrix products and convolutions may use inside. On a GPU, f16 and
/// bf16 also hold the tensors between them, and on the CPU the keys and values that attention keeps
/// in a loop or a stream. A model's inputs and outputs keep their dtypes.
enum class Precision : std::uint8_t { f32, tf32, bf16, f16 };

/// The form in which a device holds the float32 matrices of a model. The last two have a scale for
/// every 32 weights. Activations stay in float32.
enum class WeightFormat : std::uint8_t { as_stored, f16, int8, int4 };

struct CompileOptions {
  static constexpr int max_loop_window = 1024;

  Device device{};
  /// Where the device has no faster unit for a precision, it computes in float32.
  Precision precision = Precision::f32;
  /// With false, nothing is folded or fused: there is an actor per operator as written.
  bool optimize = true;
  /// The most iterations in flight at once, for a loop that sets no window of its own. With 0, one
  /// on a single thread, or else twice the threads, up to 16; on a GPU, 4. Results do not depend
  /// on it.
  int loop_window = 0;
  /// Whether output tensors are left on a GPU or on the workers, rather than brought to the CPU.
  /// Inputs may always be on either.
  bool outputs_stay_on_device = false;

  /// The HOST:PORT of each worker that is to run the model; at most 256. `device` is then theirs.
  std::vector<std::string> workers{};
  /// Whether each worker gets a whole copy, rather than a part.
  bool replicate = false;
  /// Only for a model that is split.
  std::vector<Pin> pins{};
  /// Loops whose bodies go to all the workers, even if one could run the whole loop faster.
  std::vector<std::string> spread{};
  /// Whether nodes with effects are run again elsewhere if their worker is lost, though they may
  /// have run there.
  bool replay_effects = false;
  /// The inputs on which nodes are timed for a split. Any that is missing is zeros.
  Inputs samples{};
  /// If a run on those takes longer, or this is 0, the split rests on the sizes of tensors instead.
  std::chrono::nanoseconds sample_timeout = std::chrono::seconds(10);

  /// Rounds the matrices of products and embeddings as the model loads. Only the CPU can do that.
  WeightFormat weights = WeightFormat::as_stored;
  /// For a local model with custom operators or callbacks, the most requests that may be under way.
  /// Each one that blocks takes a thread, whereas those that wait to start take none. With 0, any.
  std::size_t max_blocking = 0;

  /// Whether a split gives every worker a share, even where fewer would be faster.
  bool use_all_workers = false;
  /// Whether a split is changed while it runs, when its timings show that another would be faster.
  bool rebalance = true;
  /// Whether tensors that stay on workers are computed again if they are lost. With false, what
  /// needs one fails with `state_lost`, and no snapshots are sent.
  bool restore_residents = true;
};

/// Owns the devices and their threads. There is no global state: a process may have several
/// runtimes, and a CAF system of its own beside them. The child of a `fork` must make its own:
/// there, whatever needs one of its parent's fails with `shut_down`.
///
///     troupe::Runtime runtime;
///     troupe::Model model = runtime.load("encoder.onnx");
///     troupe::Outputs out = model.run({{"input_ids", ids}});
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});
  Runtime(Runtime&& other) noexcept;
  Runtime& operator=(Runtime&& other) noexcept;
  /// Ends the requests in flight with `shut_down`, and waits for their callbacks. Called from
  /// such a callback, it cannot wait, and the runtime winds down in the background.
  ~Runtime();

  /// Compiles what `Graph::load` reads.
  Model load(const std::filesystem::path& path, const CompileOptions& options = {}) const;
  Model compile(const Graph& graph, const CompileOptions& options = {}) const;

  /// The tensor on another device, or itself if it is there already. It waits for the copy.
  Tensor transfer(const Tensor& tensor, Device device) const;

  /// An array for imperative calls, which starts as `value`.
  Array array(const Tensor& value) const;
  Array array(const Tensor& value, Device device) const;
  Array array(const SparseTensor& value) const;
  /// Waits for every imperative call so far. Throws the first of their errors that nothing has
  /// thrown yet, and will not throw the others.
  void wait_all() const;

  /// Has `observer` see every later request and imperative call, and each of their nodes.
  ObserverHandle attach(std::shared_ptr<Observer> observer) const;
  /// Gives the observer back, or null for a handle that is not one of this runtime's.
  std::shared_ptr<Observer> detach(ObserverHandle handle) const;

  /// The number of compute slots of "cpu:0".
  int threads() const;
  /// Of all its models' requests, and of the memory of its CPU devices, whose peaks are added up.
  RuntimeCounters counters() const;
  /// Of one device's memory, and of the requests of the models on it.
  RuntimeCounters counters(Device device) const;

 private:
  friend struct RuntimeAccess;
  Runtime(const RuntimeOptions& options, actors::Drive drive);

  std::shared_ptr<actors::RuntimeCore> core_;
};

}  // namespace troupe
