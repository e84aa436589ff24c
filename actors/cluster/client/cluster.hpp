#pragma once

#include "actors/cluster/client/residents.hpp"
#include "actors/cluster/client/survey.hpp"
#include "actors/cluster/transport/network.hpp"

namespace troupe::actors {

class Peer;
class Service;

/// One model's workers, and a service for each of its subgraphs.
class Cluster final : public Tenant,
                      public Deployment,
                      public std::enable_shared_from_this<Cluster> {
 public:
  using Digests = std::unordered_map<ir::ConstantPtr, Digest>;

  /// What is to be served.
  struct Programme {
    std::vector<ir::Subgraph> subgraphs;
    Digests digests;
    /// A rehearsal's nodes run just as they are, and its faults give no warnings.
    bool is_rehearsal;
    /// As in `ir::Distribution`.
    std::vector<bool> takes_residents{};
  };

  static constexpr std::size_t most_workers = 256;

  /// The result is a lease. When the last copy of it goes, the cluster leaves the network.
  static std::shared_ptr<Cluster> open(const std::shared_ptr<RuntimeCore>& runtime,
                                       const CompileOptions& options);
  Cluster(const std::shared_ptr<RuntimeCore>& runtime, CompileOptions given);
  ~Cluster();

  // For any thread, while there is a lease.

  std::shared_ptr<Cluster> lease() const { return lease_.lock(); }
  std::span<const std::size_t> captures_of(std::size_t subgraph) const {
    return captures_[subgraph];
  }
  bool takes(std::size_t input, const Tensor& resident) const override;

  // For threads other than the network's, which hold a pass of the gate. All but `submit` wait.

  /// Throws unless every worker answers. With `measures`, it surveys them too.
  ir::Capacities connect(bool measures);
  /// In place of `connect`, for a cluster that is to serve nothing.
  std::vector<WorkerStatus> examine();
  /// In place of what it has served so far. Throws unless all of it loads.
  void serve(Programme programme);
  void submit(RemoteCall& call);
  void add_worker(const std::string& address) override;
  void remove_worker(const std::string& address) override;
  std::vector<ModelPart> placement() const override;
  NamedValues states(Affinity& affinity) override;

  // For the network's thread.

  /// Queues a call, for the first time or after it has waited for its inputs.
  void start(RemoteCall& call);
  /// Whether a replica is being loaded, or is about to be.
  bool is_moving() const;
  /// Call after anything has happened to a worker or a replica.
  void review();
  /// It fails the loading that is under way, if there is one.
  void note_fault(const Error& fault, bool is_news);
  void note_crash(const Peer& worker);
  const ir::Subgraph& subgraph(std::size_t number) const;
  std::size_t weight_bytes_on(std::size_t worker) const;
  const Digest& digest_of(const ir::ConstantPtr& weight) const { return digests_.at(weight); }
  bool workers_optimize() const { return options.optimize && !is_rehearsal_; }

  void tick() override;
  void look_for_stops() override;
  void stop() override;

  /// Each lease keeps it.
  const std::weak_ptr<RuntimeCore> core;
  Network& network;
  const CompileOptions options;
  /// For each pin, the number of its worker.
  const std::vector<std::size_t> pinned_workers;
  /// By their numbers. One that has been removed keeps its place.
  std::vector<std::shared_ptr<Peer>> peers;
  Survey survey{*this};
  Residents residents{*this};

 private:
  struct Wait {
    /// What it throws fails the wait.
    std::function<bool()> is_over;
    /// Whether any fault fails it, as one does while a model is first loaded.
    bool is_strict;
    Outcome outcome{};
  };

  void wait(FunctionRef<void()> begin, std::function<bool()> is_over, bool is_strict = true);
  /// Ends the waits for which `is_over` holds or throws.
  void end_waits(FunctionRef<bool(const Wait&)> is_over);
  void dial();
  /// Null unless the model has that worker, or has had it.
  Peer* find(const std::string& address) const;
  void require_distinct(const Peer& peer) const;
  void close_services(const Error& why);

  std::vector<std::unique_ptr<Service>> services_;
  std::weak_ptr<Cluster> lease_;
  Digests digests_;
  /// By subgraph.
  std::vector<std::vector<std::size_t>> captures_;
  std::vector<bool> takes_residents_;
  bool is_rehearsal_ = true;
  bool is_stopped_ = false;
  /// Each lies on the stack of the thread that waits.
  std::vector<Wait*> waits_;
};

/// Kernels here rely on the types, and a worker is another program.
void check_answer(const Value& value, const Type& wanted);

}  // namespace troupe::actors
