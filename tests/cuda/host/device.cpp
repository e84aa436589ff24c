#include "tests/cuda/host/device.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

namespace troupe::test::host {
namespace {

struct Ledger {
  /// It is never destroyed, since a runtime may outlive it.
  static Ledger& get() {
    static Ledger& ledger = *new Ledger;
    return ledger;
  }

  std::mutex mutex;
  std::map<std::string, std::int64_t> counts;
  std::map<std::string, int> failures;
};

[[gnu::destructor]] void write_tally() {
  const char* const path = std::getenv("CUDA_ON_HOST_TALLY");
  if (path == nullptr) return;
  Ledger& ledger = Ledger::get();
  const std::scoped_lock lock(ledger.mutex);
  std::ofstream file(path);
  for (const auto& [name, count] : ledger.counts) file << count << ' ' << name << '\n';
}

}  // namespace

void violation(std::string_view what) noexcept {
  // A signal handler may call this.
  using namespace std::string_view_literals;
  for (const std::string_view part : {"CUDA on the host: "sv, what, "\n"sv})
    std::ignore = write(STDERR_FILENO, part.data(), part.size());
  std::_Exit(EXIT_FAILURE);
}

bool is_dry() {
  static const bool dry = std::getenv("CUDA_ON_HOST_DRY") != nullptr;
  return dry;
}

void tally(const std::string& name) {
  Ledger& ledger = Ledger::get();
  const std::scoped_lock lock(ledger.mutex);
  ++ledger.counts[name];
}

bool is_to_fail(const std::string& name) {
  Ledger& ledger = Ledger::get();
  const std::scoped_lock lock(ledger.mutex);
  int& left = ledger.failures[name];
  if (left <= 0) return false;
  --left;
  return true;
}

void* real_function(const char* library, const char* name) {
  void* const function = dlsym(dlopen(library, RTLD_NOW), name);
  if (function == nullptr) violation(fmt::format("{} has no {}", library, name));
  return function;
}

Stream& Stream::of(cudaStream_t handle) {
  demand(handle != nullptr, "a command went to the default stream, which waits for all others");
  return *reinterpret_cast<Stream*>(handle);
}

void Stream::submit(const std::string& kind, Command command) const {
  tally("host calls");
  tally(capture != nullptr ? "recorded commands" : kind);
  if (capture != nullptr) return capture->push_back(std::move(command));
  const OnDevice device;
  command();
}

void Stream::refuse_capture(std::string_view call) const {
  if (capture != nullptr) violation(fmt::format("{} on a stream that is being captured", call));
  tally("host calls");
}

// What tests look up.

extern "C" std::int64_t cuda_on_host_count(const char* name) {
  Ledger& ledger = Ledger::get();
  const std::scoped_lock lock(ledger.mutex);
  return ledger.counts[name];
}

extern "C" void cuda_on_host_fail(const char* name, int times) {
  Ledger& ledger = Ledger::get();
  const std::scoped_lock lock(ledger.mutex);
  ledger.failures[name] = times;
}

}  // namespace troupe::test::host
