#include "actors/devices/poller.hpp"

namespace troupe::actors {

Poller::Poller(Drive drive, std::function<void(const Failure&)> on_loss)
    : on_loss_(std::move(on_loss)) {
  if (drive == Drive::threads) thread_ = std::thread([this] { watch(); });
}

void Poller::add(WorkPtr work) noexcept {
  const std::scoped_lock lock(mutex_);
  Pending& pending = streams_[work->stream.number];
  WorkPtr& end = pending.first ? pending.last->next_in_stream_ : pending.first;
  pending.last = work.get();
  end = std::move(work);
  if (unfinished_++ == 0) changed_.notify_one();
}

Completion& Poller::await(Work& work) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(work.is_awaited_, true)) {
    ++awaited_;
    last_awaited_ = Clock::now();
    changed_.notify_one();
  }
  return work.done_;
}

bool Poller::conclude_first(Pending& pending) noexcept {
  std::unique_lock lock(mutex_);
  const WorkPtr work = pending.first;
  lock.unlock();
  if (!work || !work->try_conclude()) return false;

  if (work->failure_ && work->failure_->code() == ErrorCode::device_lost) on_loss_(work->failure_);

  lock.lock();
  pending.first = std::move(work->next_in_stream_);
  --work->stream.unfinished;
  --unfinished_;
  // From now on, awaiting it changes nothing here.
  if (std::exchange(work->is_awaited_, true)) --awaited_;
  lock.unlock();
  work->done_.complete();
  return true;
}

bool Poller::poll() noexcept {
  if (is_idle()) return false;
  for (Pending& pending : streams_) {
    while (conclude_first(pending)) {
    }
  }
  return true;
}

bool Poller::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return unfinished_ == 0;
}

void Poller::watch() {
  using namespace std::chrono_literals;
  // Polling competes for the driver with the threads that add work, so it is eager only while an
  // actor waits, and only for as long as a sleep would be a noticeable part of that wait.
  constexpr auto eager_time = 3ms;
  constexpr auto short_sleep = 50us;
  constexpr auto long_sleep = 500us;

  for (;; poll()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return unfinished_ > 0 || stopping_; });
    if (unfinished_ == 0) return;
    if (awaited_ == 0 || Clock::now() > last_awaited_ + eager_time) {
      changed_.wait_for(lock, awaited_ == 0 ? long_sleep : short_sleep);
    } else {
      lock.unlock();
      std::this_thread::yield();
    }
  }
}

void Poller::stop() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
  while (poll()) {
  }
}

}  // namespace troupe::actors
