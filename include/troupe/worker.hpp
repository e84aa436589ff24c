#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "troupe/runtime.hpp"

namespace troupe {

namespace actors {
class Server;
}

struct WorkerOptions {
  /// The most bytes of weights in the shards that it holds, for all clients together. With 0, half
  /// of the runtime's memory limit.
  std::size_t weight_limit = 0;
  /// The most bytes of weights that it keeps by their hashes, so that they need not be sent again.
  std::size_t cache_limit = std::size_t{1} << 30;
  /// Each model of a client takes one, and so does each shard elsewhere that sends to one here.
  std::size_t max_connections = 512;
};

struct WorkerCounters {
  // Now.
  std::size_t connections = 0;
  /// The shards that it holds.
  std::size_t parts = 0;
  std::size_t running = 0;
  std::size_t weight_bytes = 0;
  std::size_t cached_bytes = 0;

  // Since it started.
  std::uint64_t requests = 0;
  std::uint64_t received_weight_bytes = 0;
  /// Of the tensors that requests have given it and taken from it.
  std::uint64_t received_bytes = 0;
  std::uint64_t sent_bytes = 0;

  /// Now: the tensors that it keeps for its clients between their calls.
  std::size_t resident_bytes = 0;
};

/// The way to a worker, as it was measured.
struct LinkStatus {
  /// Another worker, or "" for this process.
  std::string from;
  double bytes_per_second = 0;
  std::chrono::nanoseconds round_trip{};
};

/// A shard that a worker holds, for any client.
struct ShardStatus {
  std::string model;
  Device device{};
  std::size_t weight_bytes = 0;
  std::size_t running = 0;
};

struct WorkerStatus {
  std::string address;
  /// Why it did not answer. The rest is then blank.
  std::optional<Error> error{};

  /// Its release of Troupe.
  std::string version{};
  int threads = 0;
  /// What those reach in a product of float32 matrices, or 0 if it was too busy to try.
  double gigaflops = 0;
  /// The share of the last few seconds in which it had requests.
  double load = 0;
  bool is_draining = false;
  /// For the tensors of requests, resident ones included.
  std::size_t memory_in_use = 0;
  std::size_t memory_limit = 0;
  std::size_t weight_limit = 0;
  WorkerCounters counters{};
  std::vector<ShardStatus> shards{};
  /// From this process, and from the worker that was named before it.
  std::vector<LinkStatus> links{};
};

/// Asks each of these workers how it is, and times the links to it.
std::vector<WorkerStatus> survey_workers(const Runtime& runtime,
                                         const std::vector<std::string>& addresses);

/// Runs graphs for other processes, on a runtime's devices and with this process's custom
/// operators.
///
///     troupe::Runtime runtime({.network = {.tls = "certs"}});
///     troupe::Worker worker(runtime, "0.0.0.0:7400");
///     wait_for_the_end();
///     worker.drain(30s);
class Worker {
 public:
  /// Listens on HOST:PORT. Port 0 picks one.
  Worker(const Runtime& runtime, const std::string& address, const WorkerOptions& options = {});
  Worker(Worker&& other) noexcept;
  Worker& operator=(Worker&& other) noexcept;
  /// Closes every connection, so its clients take it for lost.
  ~Worker();

  /// With the port that it got.
  const std::string& address() const;
  WorkerCounters counters() const;

  /// Takes no more connections, and has its clients move away once the requests that it has are
  /// done. Waits up to `timeout` for that, and says whether they have. It may be called again.
  bool drain(std::chrono::nanoseconds timeout) const;

 private:
  std::shared_ptr<actors::Server> server_;
};

}  // namespace troupe
