// Times what `troupe bench` cannot, and prints the figures as JSON. bench/peers/scenarios.py does
// the same for the peers. A request is an .npz file of inputs.

#include <fmt/ranges.h>

#include <cmath>
#include <future>
#include <numeric>

#include "bench/programs/timing.hpp"
#include "examples/common/program.hpp"
#include "troupe/files.hpp"
#include "troupe/runtime.hpp"

namespace {

using Clock = std::chrono::steady_clock;

struct Settings {
  std::vector<std::filesystem::path> models;
  std::vector<std::filesystem::path> requests;
  std::filesystem::path output_dir;
  troupe::RuntimeOptions runtime;
  troupe::CompileOptions compile;
  std::size_t runs = 1;
  double seconds = 1;
};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double sum(std::span<const double> values) { return std::reduce(values.begin(), values.end()); }

std::vector<troupe::Inputs> read_requests(const Settings& settings) {
  std::vector<troupe::Inputs> requests;
  for (const auto& path : settings.requests) requests.push_back(troupe::read_tensors(path));
  return requests;
}

/// Moves a decoder's cache from the outputs of one step to the inputs of the next.
void carry_cache(troupe::Outputs outputs, troupe::Inputs& inputs) {
  constexpr std::string_view present = "present.";
  for (auto& [name, value] : outputs) {
    if (name.starts_with(present))
      inputs.add("past_key_values." + name.substr(present.size()), std::move(value));
  }
}

struct Pass {
  std::vector<double> latencies;
  troupe::Outputs last;
};

Pass play(const troupe::Model& model, const std::vector<troupe::Inputs>& requests) {
  Pass pass;
  for (troupe::Inputs inputs : requests) {
    const Clock::time_point start = Clock::now();
    carry_cache(std::exchange(pass.last, {}), inputs);
    pass.last = model.run(std::move(inputs));
    pass.latencies.push_back(milliseconds_since(start));
  }
  return pass;
}

/// Runs the requests in order: once from cold, and then `runs` times more. `p50_ms` is the median
/// over those of the mean latency, without the first request, which is a decoder's prompt.
void replay(const Settings& settings) {
  const std::vector<troupe::Inputs> requests = read_requests(settings);
  const Clock::time_point launch = Clock::now();
  const troupe::Runtime runtime(settings.runtime);
  const troupe::Model model = runtime.load(settings.models.front(), settings.compile);
  const double load_ms = milliseconds_since(launch);
  Pass pass = play(model, requests);
  const double first_ms = load_ms + pass.latencies.front();
  const double cold_ms = sum(pass.latencies);
  std::vector<double> means(settings.runs);
  for (double& mean : means) {
    pass = play(model, requests);
    mean = sum(std::span(pass.latencies).subspan(1)) / static_cast<double>(requests.size() - 1);
  }
  fmt::println(R"({{"p50_ms": {}, "first_ms": {}, "cold_ms": {}, "peak_rss_mb": {}}})",
               means.empty() ? 0 : bench::median(means), first_ms, cold_ms,
               bench::megabytes("VmHWM:"));
  if (settings.output_dir.empty()) return;
  for (std::size_t index = 0; index < pass.last.size(); ++index)
    troupe::write_npy(settings.output_dir / fmt::format("output_{}.npy", index), pass.last[index]);
}

/// The latencies of one request after another. One that ends after the deadline has had the
/// machine to itself for a while, so it counts only if there is no other.
std::vector<double> call_until(Clock::time_point deadline, const troupe::Model& model,
                               const troupe::Inputs& inputs) {
  std::vector<double> latencies;
  do {
    const Clock::time_point start = Clock::now();
    model.run(inputs);
    latencies.push_back(milliseconds_since(start));
  } while (Clock::now() < deadline);
  if (latencies.size() > 1) latencies.pop_back();
  return latencies;
}

/// Gives each model a caller, which repeats the request that goes with it.
void together(const Settings& settings) {
  const std::vector<troupe::Inputs> requests = read_requests(settings);
  const troupe::Runtime runtime(settings.runtime);
  std::vector<troupe::Model> models;
  for (const auto& path : settings.models) {
    models.push_back(runtime.load(path, settings.compile));
    for (int run = 0; run < 3; ++run) models.back().run(requests.at(models.size() - 1));
  }
  const Clock::time_point deadline =
      Clock::now() +
      std::chrono::round<Clock::duration>(std::chrono::duration<double>(settings.seconds));
  std::vector<std::future<std::vector<double>>> callers;
  for (std::size_t index = 0; index < models.size(); ++index) {
    callers.push_back(
        std::async(std::launch::async, call_until, deadline, models[index], requests[index]));
  }
  std::vector<std::string> figures;
  for (auto& caller : callers) {
    std::vector<double> latencies = caller.get();
    std::ranges::sort(latencies);
    const auto count = static_cast<double>(latencies.size());
    figures.push_back(
        fmt::format(R"("per_second_{0}": {1}, "p99_ms_{0}": {2})", figures.size(),
                    1000 * count / sum(latencies),
                    latencies[static_cast<std::size_t>(std::ceil(0.99 * count)) - 1]));
  }
  fmt::println("{{{}}}", fmt::join(figures, ", "));
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Times a series of requests, or several models at once.");
  Settings settings;
  std::string scenario;
  std::string precision = "f32";
  app.add_option("scenario", scenario)->required()->check(CLI::IsMember({"replay", "together"}));
  app.add_option("models", settings.models)->required();
  app.add_option("--input", settings.requests, "A request")->required();
  app.add_option("--output-dir", settings.output_dir, "For the last outputs of a replay");
  app.add_option("--threads", settings.runtime.threads);
  app.add_option("--precision", precision)->check(CLI::IsMember({"f32", "bf16"}));
  app.add_option("--runs", settings.runs, "Of a replay");
  app.add_option("--seconds", settings.seconds, "Of models together");
  return examples::run_program(app, argc, argv, [&] {
    if (precision == "bf16") settings.compile.precision = troupe::Precision::bf16;
    (scenario == "replay" ? replay : together)(settings);
    return true;
  });
}
