#include "tests/support/simulation.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::test {
namespace {

bool has_passed(const Simulation::Point& point) {
  return !point.stream || point.stream->finished >= point.length;
}

}  // namespace

Simulation::Counts Simulation::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::size_t Simulation::busy_streams() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(streams_, [](const auto& each) { return !each->waiting.empty(); });
}

std::vector<std::string> Simulation::complaints() const {
  const std::scoped_lock lock(mutex_);
  return complaints_;
}

void Simulation::count(std::size_t Counts::* counter, int change) {
  const std::scoped_lock lock(mutex_);
  counts_.*counter += change;
}

void Simulation::complain(std::string complaint) {
  const std::scoped_lock lock(mutex_);
  complaints_.push_back(std::move(complaint));
}

void Simulation::fail_if_lost() const {
  if (lost) fail(ErrorCode::device_lost, "the simulated device is lost");
}

unsigned Simulation::draw(unsigned bound) {
  const std::scoped_lock lock(mutex_);
  return random_() % bound;
}

std::shared_ptr<Simulation::Stream> Simulation::add_stream() {
  const std::scoped_lock lock(mutex_);
  return streams_.emplace_back(std::make_shared<Stream>());
}

void Simulation::enqueue(Stream& stream, Command command) {
  fail_if_lost();
  const std::scoped_lock lock(mutex_);
  stream.waiting.push_back(std::move(command));
}

Simulation::Point Simulation::end_of(const std::shared_ptr<Stream>& stream) {
  fail_if_lost();
  const std::scoped_lock lock(mutex_);
  return {stream, stream->finished + stream->waiting.size()};
}

bool Simulation::is_reached(const Point& point) {
  fail_if_lost();
  const std::scoped_lock lock(mutex_);
  for (unsigned count = draw(12); count > 0; --count) run_one_command();
  return has_passed(point);
}

void Simulation::run_one_command() {
  std::vector<Stream*> ready;
  for (const auto& stream : streams_) {
    if (!stream->waiting.empty() && has_passed(stream->waiting.front().after)) {
      ready.push_back(stream.get());
    }
  }
  if (ready.empty()) return;
  // The newest stream is favoured, so that one can fall far behind another.
  Stream& stream = draw(2) == 0 ? *ready.back() : *ready[draw(ready.size())];
  if (const Action& action = stream.waiting.front().action) action();
  stream.waiting.pop_front();
  ++stream.finished;
}

std::byte* Simulation::allocate(Stream* stream, std::size_t bytes) {
  fail_if_lost();
  const std::scoped_lock lock(mutex_);
  if (stream != nullptr) {
    if (bytes > capacity - counts_.bytes_in_use) {
      fail(ErrorCode::out_of_memory, "the simulated device has no room for {} bytes", bytes);
    }
    counts_.peak_bytes = std::max(counts_.peak_bytes, counts_.bytes_in_use += bytes);
  }
  std::vector memory(bytes, std::byte{0x7F});
  std::byte* const address = memory.data();
  Block& block = blocks_[address] = {std::move(memory), stream == nullptr};
  if (stream != nullptr) stream->waiting.push_back({[&block] { block.usable = true; }, {}});
  return address;
}

void Simulation::free(Stream* stream, std::byte* memory) noexcept {
  const auto release = [this, memory] {
    constexpr std::size_t most_kept = 256;
    if (!may_use(memory)) return;
    freed_.push_back(std::move(blocks_.extract(memory).mapped()));
    if (freed_.size() > most_kept) freed_.pop_front();
  };
  const std::scoped_lock lock(mutex_);
  if (stream == nullptr) return release();
  counts_.bytes_in_use -= blocks_.at(memory).memory.size();
  stream->waiting.push_back({release, {}});
}

bool Simulation::may_use(const void* address) {
  const auto* const place = static_cast<const std::byte*>(address);
  auto after = blocks_.upper_bound(place);
  if (after != blocks_.begin()) {
    const auto& [start, block] = *--after;
    if (block.usable && place < start + block.memory.size()) return true;
  }
  complain("a command used memory that was not, or was no longer, allocated");
  return false;
}

}  // namespace troupe::test
