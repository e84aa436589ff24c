#include "actors/nodes/sweep.hpp"

#include <algorithm>
#include <array>

#include "actors/devices/compute_device.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {
namespace {

constexpr std::size_t bytes_read_per_nanosecond = 10;
/// Between laps, at most so many jobs go first.
constexpr int longest_queue = 2 * Sweep::most_rows;

Ticket& ticket_of(const Share& share) { return share.frame.execution().ticket; }

}  // namespace

Sweep::Sweep(ThreadPool& threads, ComputeDevice& device, std::size_t products,
             std::size_t weight_bytes)
    : threads_(threads),
      device_(device),
      reading_time_(weight_bytes / bytes_read_per_nanosecond),
      batches_(products) {
  origin = nullptr;
}

void Sweep::dismiss(Ticket& ticket) noexcept {
  requests_.fetch_sub(1, std::memory_order_relaxed);
  if (ticket.lap == 0) return;
  const std::scoped_lock lock(mutex_);
  stop_awaiting(ticket);
}

bool Sweep::join(Share& share, ExecutionUnit& unit) noexcept {
  const std::size_t position = share.product->position;
  Ticket& ticket = ticket_of(share);
  std::unique_lock lock(mutex_);
  // Those behind it would take as long to get here as it has. That must cost less than it saves,
  // which it does not for the last layer of a convolutional network.
  if (ticket.lap == 0 && !share.product->repeats && !threads_.is_stepped() &&
      std::chrono::steady_clock::now() - ticket.started > reading_time_) {
    return false;
  }

  Batch& batch = batches_[position];
  const Batch full = batch.rows + share.rows > most_rows ? take(position) : Batch();
  share.home = &unit;
  share.next = std::exchange(batch.latest, &share);
  batch.rows += share.rows;
  ++waiting_;
  ++ticket.waiting;
  // It keeps its place in this lap, even if the sweep has to go back for it.
  if (ticket.lap != 0 && ticket.lap + (position <= ticket.position ? 1 : 0) == lap_)
    mark_due(position);
  stop_awaiting(ticket);
  if (account == Account::none) account = share.job.account;
  schedule();
  lock.unlock();

  // The requests of that batch keep the model alive.
  if (full.latest != nullptr) serve(full, unit);
  return true;
}

void Sweep::leave() noexcept {
  if (--leaving_ > 0) return;
  const std::scoped_lock lock(mutex_);
  schedule();
}

void Sweep::schedule() {
  if (waiting_ == 0 || leaving_ > 0) return;
  const bool moves_up = is_scheduled_ && is_at_back_ && due_ > 0 && threads_.withdraw(*this);
  if (is_scheduled_ && !moves_up) return;
  is_scheduled_ = true;
  is_at_back_ = due_ == 0;
  threads_.post_behind(*this, is_at_back_ ? longest_queue : 0);
}

void Sweep::run(ExecutionUnit& unit) noexcept {
  await_stragglers();
  std::unique_lock lock(mutex_);
  const Batch batch = take(next_due());
  ++batch_;
  int awaited = 0;
  for (const Share* share = batch.latest; share != nullptr; share = share->next) {
    Ticket& ticket = ticket_of(*share);
    if (ticket.waiting == 0 && std::exchange(ticket.awaited_after, batch_) != batch_) ++awaited;
  }
  awaited_ = awaited;
  // It is not queued again until the last of the batch has left.
  is_scheduled_ = false;
  lock.unlock();
  serve(batch, unit);
}

void Sweep::await_stragglers() const {
  // Only another thread can be running one. Waiting any longer than the last product took would
  // cost more than serving it later, alone.
  if (awaited_ == 0 || threads_.count() == 1 || threads_.is_stepped()) return;
  const auto limit = std::chrono::steady_clock::now() + patience_.load(std::memory_order_relaxed);
  spin_until([&] { return awaited_ == 0 || std::chrono::steady_clock::now() >= limit; });
}

void Sweep::stop_awaiting(Ticket& ticket) {
  if (ticket.awaited_after != 0 && std::exchange(ticket.awaited_after, 0) == batch_) --awaited_;
}

void Sweep::mark_due(std::size_t position) {
  if (std::exchange(batches_[position].is_due, true)) return;
  first_due_ = ++due_ == 1 ? position : std::min(first_due_, position);
}

std::size_t Sweep::next_due() {
  if (due_ == 0) {
    ++lap_;
    for (std::size_t position = 0; position < batches_.size(); ++position) {
      if (batches_[position].latest != nullptr) mark_due(position);
    }
  }
  while (!batches_[first_due_].is_due) ++first_due_;
  return first_due_;
}

Sweep::Batch Sweep::take(std::size_t position) {
  const Batch batch = std::exchange(batches_[position], {});
  if (batch.is_due) --due_;
  int count = 0;
  for (const Share* share = batch.latest; share != nullptr; share = share->next, ++count) {
    Ticket& ticket = ticket_of(*share);
    --ticket.waiting;
    // A full batch may be taken before its turn. If that counted as this lap, loops could prolong
    // the lap for ever, and the sweep would never queue behind other jobs.
    ticket.lap = lap_ + (!batch.is_due && share->product->repeats ? 1 : 0);
    ticket.position = position;
  }
  waiting_ -= count;
  leaving_ += count;
  return batch;
}

void Sweep::serve(const Batch& batch, ExecutionUnit& unit) noexcept {
  const auto start = std::chrono::steady_clock::now();
  std::array<Share*, most_rows> wanted{};
  std::array<kernels::Call*, most_rows> calls{};
  std::size_t count = 0;
  std::int64_t rows = 0;
  JobList jobs;
  for (Share* share = batch.latest; share != nullptr; share = share->next) {
    // Other threads get those at the back.
    share->home == &unit ? jobs.push_front(share->job) : jobs.push_back(share->job);
    if (share->frame.is_stopped()) continue;
    wanted[count] = share;
    calls[count++] = &share->call;
    rows += share->rows;
  }
  try {
    if (count > 0) batch.latest->product->kernel.run(std::span(calls).first(count));
  } catch (...) {
    // Each then runs alone, and fails only by a fault of its own.
    count = 0;
  }
  for (Share* const share : std::span(wanted).first(count)) share->served_rows = rows;
  if (count > 1) {
    ++device_.shared.products;
    device_.shared.rows += rows;
  }
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
  patience_.store(time, std::memory_order_relaxed);
  unit.note_time(time);
  unit.adopt(jobs);
}

}  // namespace troupe::actors
