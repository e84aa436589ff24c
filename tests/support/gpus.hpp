#pragma once

#include "actors/scheduler/drive.hpp"
#include "tests/support/simulation.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

/// A runtime whose cuda:0 is simulated. The test fails if the simulation has a complaint.
struct Simulated {
  explicit Simulated(unsigned seed = 0, actors::Drive drive = actors::Drive::threads,
                     std::size_t memory = 1 << 30);
  Simulated(const Simulated&) = delete;
  Simulated& operator=(const Simulated&) = delete;
  ~Simulated();

  std::shared_ptr<Simulation> device;
  Runtime runtime;
};

/// For a test of what holds on any GPU: `const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())))`.
class AnyGpu {
 public:
  /// Seeds of simulations, and `real` if this machine has a GPU.
  static std::vector<unsigned> kinds();
  static constexpr unsigned real = 0;

  explicit AnyGpu(unsigned kind);

  const Runtime& runtime() const { return simulated_ ? simulated_->runtime : test::runtime(); }
  Model compile(const Graph& graph, CompileOptions options = {}) const;

 private:
  std::optional<Simulated> simulated_;
};

/// Runs each request often enough for it to be recorded, and checks every run against the CPU's.
void check_like_cpu(const Model& model, const std::vector<Inputs>& requests,
                    double tolerance = 1e-4);

double cosine_similarity(const Tensor& a, const Tensor& b);

}  // namespace troupe::test
