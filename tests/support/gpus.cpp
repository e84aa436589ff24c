#include "tests/support/gpus.hpp"

#include <cmath>
#include <numeric>

#include "actors/model/runtime_core.hpp"
#include "actors/nodes/recorded/replay_cache.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::test {

Simulated::Simulated(unsigned seed, actors::Drive drive, std::size_t memory)
    : device(std::make_shared<Simulation>(seed, memory)),
      runtime(RuntimeAccess::make({.threads = drive == actors::Drive::threads ? 3 : 1}, drive)) {
  RuntimeAccess::core(runtime)->open_gpu = [simulation = device](int /*index*/) {
    return make_accelerator(simulation);
  };
}

Simulated::~Simulated() {
  std::ignore = Runtime(std::move(runtime));
  CAPTURE(device->complaints());
  CHECK(device->complaints().empty());
}

std::vector<unsigned> AnyGpu::kinds() {
  std::vector<unsigned> all{1, 2, 3};
  if (why_no_gpu().empty()) all.push_back(real);
  return all;
}

AnyGpu::AnyGpu(unsigned kind) {
  if (kind != real) simulated_.emplace(kind);
}

Model AnyGpu::compile(const Graph& graph, CompileOptions options) const {
  options.device = cuda;
  return runtime().compile(graph, options);
}

void check_like_cpu(const Model& model, const std::vector<Inputs>& requests, double tolerance) {
  const Model reference = runtime().compile(model.graph());
  for (std::size_t request = 0; request < requests.size(); ++request) {
    const Outputs expected = reference.run(requests[request]);
    for (int run = 0; run <= actors::ReplayCache::usual_sightings; ++run) {
      const Outputs actual = model.run(requests[request]);
      for (std::size_t output = 0; output < expected.size(); ++output) {
        CAPTURE(request, run, output);
        CHECK(actual[output].dtype() == expected[output].dtype());
        CHECK_THAT(actual[output], Near(expected[output], tolerance));
      }
    }
  }
}

double cosine_similarity(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  const auto dot = [](const std::vector<double>& x, const std::vector<double>& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const std::vector<double> x = to_doubles(a);
  const std::vector<double> y = to_doubles(b);
  return dot(x, y) / std::sqrt(dot(x, x) * dot(y, y));
}

}  // namespace troupe::test
