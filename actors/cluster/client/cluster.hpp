#pragma once

#include "actors/cluster/client/remote_call.hpp"
#include "actors/cluster/transport/network.hpp"
#include "graph/cluster/partition.hpp"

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
  };

  Cluster(Network& on, CompileOptions given);
  ~Cluster();

  // For threads other than the network's, which hold a pass of the gate. All but `submit` wait.

  /// Throws unless every worker answers.
  std::vector<ir::Capacity> connect();
  /// In place of what it has served so far. Throws unless all of it loads.
  void serve(Programme programme);
  void submit(std::size_t subgraph, RemoteCall& call);
  std::vector<ModelPart> placement() const override;
  NamedValues states(Affinity& affinity) override;

  // For the network's thread.

  /// Call after anything has happened to a worker or a replica.
  void review();
  /// It fails the wait that is under way, if there is one.
  void note_fault(const Error& fault, bool is_news);
  void note_crash(const Peer& worker);
  std::size_t weight_bytes_on(std::size_t worker) const;
  const Digest& digest_of(const ir::ConstantPtr& weight) const { return digests_.at(weight); }
  bool workers_optimize() const { return options.optimize && !is_rehearsal_; }

  void tick() override;
  void look_for_stops() override;
  void stop() override;

  Network& network;
  const CompileOptions options;
  /// For each pin, the number of its worker.
  const std::vector<std::size_t> pinned_workers;
  std::vector<std::shared_ptr<Peer>> peers;

 private:
  struct Wait {
    /// What it throws fails the wait.
    std::function<bool()> is_over;
    Outcome outcome{};
  };

  void wait(FunctionRef<void()> begin, std::function<bool()> is_over);
  void close_services(const Error& why);

  std::vector<std::unique_ptr<Service>> services_;
  Digests digests_;
  bool is_rehearsal_ = true;
  bool is_stopped_ = false;
  /// It lies on the stack of the thread that waits.
  Wait* wait_ = nullptr;
};

/// Kernels here rely on the types, and a worker is another program.
void check_answer(const Value& value, const Type& wanted);

}  // namespace troupe::actors
