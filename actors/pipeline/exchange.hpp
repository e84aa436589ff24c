#pragma once

#include <list>
#include <map>
#include <set>

#include "actors/model/runtime_core.hpp"
#include "actors/pipeline/token.hpp"
#include "actors/scheduler/actor_name.hpp"
#include "actors/scheduler/alarms.hpp"

namespace troupe::actors {

class StreamState;

/// Something that has to act at a time of its choosing.
class Sleeper : public Waiter {
 protected:
  ~Sleeper() = default;

 private:
  friend class Exchange;
  TimePoint alarm_ = never;
};

/// What a pipeline's streams and stages share: a lock, the time and alarms. The lock guards all
/// their bookkeeping, and none of the application's code runs under it, not even a destructor.
class Exchange {
  /// What has to wait until the lock is released.
  struct Deferred {
    JobList called;
    std::vector<Token> discarded;
    std::list<std::shared_ptr<StreamState>> ended;
  };

 public:
  class Lock {
   public:
    explicit Lock(Exchange& exchange) : exchange_(exchange) { exchange.acquire(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { exchange_.release(); }

    /// Lets go of the lock and the thread's compute slot until `condition` holds or `limit` comes.
    bool wait(Condition& changed, FunctionRef<bool()> condition, TimePoint limit = never,
              Condition::Caller caller = Condition::Caller::application);

   private:
    friend class Condition;
    void lock() noexcept { exchange_.acquire(); }
    void unlock() noexcept { exchange_.release(); }

    Exchange& exchange_;
  };

  /// While one lasts, the thread is in one of the pipeline's stages or callbacks.
  class Inside {
   public:
    explicit Inside(const Exchange& exchange);
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside();

   private:
    friend class Exchange;
    const Exchange& exchange_;
    const Inside* const outer_;
  };

  explicit Exchange(std::shared_ptr<RuntimeCore> core);
  ~Exchange();

  ThreadPool& threads() const { return runtime->cpu().threads; }

  bool is_inside() const;
  /// Throws from inside, where waiting could be for ever.
  void refuse_own_wait(std::string_view action) const;

  /// `owner` keeps this alive.
  void start_clock(const std::shared_ptr<void>& owner);

  // The rest is called under the lock.

  /// When the lock was taken.
  TimePoint now() const { return now_; }
  /// Has `sleeper` woken at `time`, unless it is to wake before that anyway.
  void wake_at(TimePoint time, Sleeper& sleeper);
  void forget(Sleeper& sleeper) noexcept;

  /// Has a stage's actor look for work.
  void call(Job& actor) noexcept { deferred_.called.push_back(actor); }
  /// Takes a token's values away.
  void discard(Token& token) noexcept;
  void discard_front(TokenQueue& tokens) noexcept {
    discard(tokens.front());
    tokens.pop_front();
  }
  std::list<std::shared_ptr<StreamState>>& ended_streams() { return deferred_.ended; }

  /// Stops the clock. What it returns keeps the runtime from shutting down.
  Gate::Pass leave_runtime() noexcept;

  const std::shared_ptr<RuntimeCore> runtime;

 private:
  void acquire() noexcept;
  void release() noexcept;
  void set_clock(TimePoint time);
  void wake_sleepers() noexcept;

  Gate::Pass pass_;
  BriefMutex mutex_;
  TimePoint now_;
  Deferred deferred_;

  std::optional<ActorName> clock_;
  std::set<std::pair<TimePoint, Sleeper*>> sleepers_;
  Alarms alarms_;
};

}  // namespace troupe::actors
