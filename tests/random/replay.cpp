// Runs the cases that random_graphs.py writes, optimised and not, on one thread and two. Its
// arguments are a device, and then the cases.
//
// A case is a folder with model.onnx, and for each request inputs_N.npz and answers_N.npz. For
// output I, the answers hold the error that each element is "allowed I", the "float64 I" result and
// perhaps the "peer I". It prints a line for each case, and then one for each pass.

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <span>
#include <stdexcept>

#include "graph/passes/pass_log.hpp"
#include "troupe/troupe.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

struct Request {
  Inputs inputs;
  NamedValues answers;
};

std::vector<Request> requests_in(const fs::path& folder) {
  std::vector<Request> requests;
  const auto file = [&](std::string_view kind) {
    return folder / fmt::format("{}_{}.npz", kind, requests.size());
  };
  while (exists(file("inputs")))
    requests.push_back({read_tensors(file("inputs")), read_tensors(file("answers"))});
  if (requests.empty()) throw std::runtime_error("it has no requests");
  return requests;
}

/// An element that is allowed an infinite error may be anything.
void compare(const Tensor& actual, const Tensor& expected, const Tensor& allowed,
             std::string_view where) {
  if (Type::of(actual) != Type::of(expected)) {
    throw std::runtime_error(fmt::format("{}: {}, not {}", where, to_string(Type::of(actual)),
                                         to_string(Type::of(expected))));
  }
  const Tensor got = actual.cast(DType::float64);
  const Tensor wanted = expected.cast(DType::float64);
  const std::span limits = allowed.values<double>();
  for (std::size_t at = 0; at < limits.size(); ++at) {
    const double a = got.values<double>()[at];
    const double b = wanted.values<double>()[at];
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::isinf(limits[at]) ||
        std::abs(a - b) <= limits[at])
      continue;
    throw std::runtime_error(fmt::format("{}: element {} is {:.8g}, not {:.8g} within {:.2g}",
                                         where, at, a, b, limits[at]));
  }
}

void replay(const Runtime& runtime, Device device, const fs::path& folder,
            std::span<const Request> requests) {
  const Graph graph = Graph::load(folder / "model.onnx");
  const Model plain = runtime.compile(graph, {.device = device, .optimize = false});
  const Model optimised = runtime.compile(graph, {device});
  for (std::size_t number = 0; number < requests.size(); ++number) {
    const auto& [inputs, answers] = requests[number];
    const Outputs written = plain.run(inputs);
    const Outputs rewritten = optimised.run(inputs);
    for (std::size_t index = 0; index < written.size(); ++index) {
      const Tensor& allowed = answers[fmt::format("allowed {}", index)];
      const auto where = [&](std::string_view ours, std::string_view theirs) {
        return fmt::format("request {}, output {}, {} against {}", number, index, ours, theirs);
      };
      for (const auto& [name, answer] : answers) {
        if (name.starts_with("allowed") || !name.ends_with(fmt::format(" {}", index))) continue;
        compare(written[index], answer.tensor(), allowed, where("unoptimised", name));
        compare(rewritten[index], answer.tensor(), allowed, where("optimised", name));
      }
      compare(rewritten[index], written[index], allowed, where("optimised", "unoptimised"));
    }
  }
}

void replay_all(Device device, std::span<char* const> folders) {
  const std::array runtimes{Runtime({.threads = 1}), Runtime({.threads = 2})};
  ir::PassLog::Changes fired;
  const ir::PassLog log(fired);
  for (const fs::path folder : folders) {
    int threads = 0;
    try {
      const std::vector<Request> requests = requests_in(folder);
      for (const Runtime& runtime : runtimes) {
        ++threads;
        replay(runtime, device, folder, requests);
      }
      fmt::println("PASS {}", folder.filename().string());
    } catch (const std::exception& error) {
      fmt::println("FAIL {} with {} threads, {:?}", folder.filename().string(), threads,
                   error.what());
    }
  }
  for (const auto& [name, changes] : fired) fmt::println("FIRED {} {}", changes, name);
}

}  // namespace
}  // namespace troupe::test

int main(int count, char** arguments) {
  troupe::test::replay_all(troupe::Device::parse(arguments[1]),
                           std::span(arguments, count).subspan(2));
}
