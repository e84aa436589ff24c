#pragma once

// Workers in processes of their own, and networks to put them on.

#include <cstdio>
#include <deque>

#include "tests/support/programming.hpp"

namespace troupe::test {

/// Machines on one switch, each a network namespace. While it lasts, the calling thread and those
/// that it starts are on that switch too, and can reach nothing else.
class Lan {
 public:
  /// Null where this process may not make namespaces, bridges or virtual cables.
  static std::unique_ptr<Lan> make(std::size_t machines);
  Lan(const Lan&) = delete;
  Lan& operator=(const Lan&) = delete;
  ~Lan();

  static std::string host_of(std::size_t machine) {
    return "10.0.0." + std::to_string(machine + 2);
  }
  int namespace_of(std::size_t machine) const { return machines_[machine]; }
  /// What is sent to or from a machine that is cut off vanishes.
  static void cut_off(std::size_t machine, bool is_cut_off);
  /// To 2 MB/s, for what is sent to it.
  static void slow_down(std::size_t machine);
  /// Machines that are isolated can reach the calling thread, but not each other.
  static void isolate(std::size_t machine, bool is_isolated);

 private:
  Lan();

  int home_;
  std::vector<int> machines_;
};

/// A program that was built beside the tests. It is killed with the object.
class Process {
 public:
  Process(const std::string& program, Strings arguments, int network_namespace = -1);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  std::int64_t pid() const { return pid_; }
  /// Of its standard output, or "" at the end.
  std::string read_line() const;
  void signal(int number) const;
  /// Returns its exit status, or -1 if a signal ended it.
  int wait();

 private:
  int pid_ = 0;
  std::FILE* output_ = nullptr;
};

class WorkerProcess {
 public:
  struct Options {
    Strings flags{};
    /// With false, it is the `troupe` command, which has no counters and none of the tests'
    /// operators.
    bool is_application = true;
    std::string host = "127.0.0.1";
    int network_namespace = -1;
  };

  explicit WorkerProcess(Options options);
  explicit WorkerProcess(std::initializer_list<std::string> flags = {})
      : WorkerProcess(Options{flags}) {}

  const std::string& address() const { return address_; }
  std::int64_t pid() const { return process_ ? process_->pid() : 0; }
  WorkerCounters counters() const;

  void signal(int number) const { process_->signal(number); }
  int wait() { return process_->wait(); }
  void kill() { process_.reset(); }
  /// At the same address.
  void restart();

 private:
  Options options_;
  std::string address_;
  std::unique_ptr<Process> process_;
};

struct Workers : std::deque<WorkerProcess> {
  explicit Workers(std::size_t count, const Strings& flags = {});
  /// One on each machine, on loopback if `lan` is null.
  Workers(const Lan* lan, std::size_t count, Strings flags);

  Strings addresses() const;
  /// Options that put a model on every one of them, however small it is.
  CompileOptions all(bool replicate = false) const;
  /// The bytes of tensors that they have received and sent.
  std::uint64_t traffic() const;
  std::size_t resident_bytes() const;
  /// The one that has most of those.
  WorkerProcess& keeper();
  WorkerProcess& with_pid(std::int64_t pid);
};

/// A runtime that takes a worker for lost after one second, as `--patience=1` has a worker do.
Runtime impatient_runtime(bool insecure = false);

/// The workers that hold some of the model now, sorted.
Strings workers_in_use(const Model& model);
Strings sorted(Strings texts);

/// Polls until `condition` holds, and fails the test if it does not within a minute.
void wait_until(const std::function<bool()>& condition);

/// From "x", one float, to "y", 1,000 of them, by `layers` nodes named "add0" and so on. Node `n`
/// adds a weight of 4,000 bytes whose elements are all `first + n`.
Graph adder(int layers, float first = 1);
/// What `adder(layers)` gives for `x`.
Tensor added(int layers, float x);

/// The operator of this name among `register_cluster_operators`.
ops::Custom shared_op(const std::string& name, Parameters parameters = {});

}  // namespace troupe::test
