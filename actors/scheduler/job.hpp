#pragma once

#include <caf/resumable.hpp>
#include <chrono>

namespace troupe::actors {

class ExecutionUnit;

/// Who sent a message, and when. It is blank unless something is watching.
struct Stamp {
  /// The id of an `Activity`.
  std::uint64_t sender = 0;
  std::chrono::steady_clock::time_point time{};
};

/// Whose time a job uses. There is one for each model.
enum class Account : std::uint8_t { none };

/// Something for a device's threads to resume: an actor whose inputs have all come, or a request
/// that is yet to start. Whoever schedules a job keeps it alive until it has run.
class Job : public caf::resumable {
 public:
  /// The job may be gone by the time this returns.
  virtual void run(ExecutionUnit& unit) noexcept = 0;

  /// `unit` is an `ExecutionUnit`.
  resume_result resume(caf::execution_unit* unit, std::size_t max_throughput) final;
  void intrusive_ptr_add_ref_impl() final {}
  void intrusive_ptr_release_impl() final {}

  /// The first job of the request that this one works for. Null if it works for several.
  const Job* origin = this;
  Account account = Account::none;
  /// About how long it took when it last ran.
  std::chrono::nanoseconds cost{100};
  /// The same for the jobs that it then woke, and for theirs. A row of light ones adds up here.
  std::chrono::nanoseconds cost_after{0};

 private:
  friend class JobList;

  Job* previous_ = nullptr;
  Job* next_ = nullptr;
};

/// A list threaded through the jobs themselves, so that scheduling cannot fail for want of memory.
class JobList {
 public:
  bool empty() const { return first_ == nullptr; }
  int size() const { return size_; }
  Job* front() const { return first_; }
  Job* back() const { return last_; }
  static Job* after(const Job& job) { return job.next_; }

  void push_front(Job& job) { link(nullptr, job, first_); }
  void push_back(Job& job) { link(last_, job, nullptr); }
  /// Puts it behind so many others, or at the back if there are fewer.
  void insert(Job& job, int others) {
    if (others >= size_) return push_back(job);
    Job* next = first_;
    for (; others > 0; --others) next = next->next_;
    link(next->previous_, job, next);
  }

  Job& remove(Job& job) {
    (job.previous_ != nullptr ? job.previous_->next_ : first_) = job.next_;
    (job.next_ != nullptr ? job.next_->previous_ : last_) = job.previous_;
    job.previous_ = job.next_ = nullptr;
    --size_;
    return job;
  }
  Job& pop_front() { return remove(*first_); }

  /// For a job that is in this list or in none.
  bool contains(const Job& job) const { return first_ == &job || job.previous_ != nullptr; }

 private:
  void link(Job* before, Job& job, Job* after) {
    job.previous_ = before;
    job.next_ = after;
    (before != nullptr ? before->next_ : first_) = &job;
    (after != nullptr ? after->previous_ : last_) = &job;
    ++size_;
  }

  Job* first_ = nullptr;
  Job* last_ = nullptr;
  int size_ = 0;
};

}  // namespace troupe::actors
