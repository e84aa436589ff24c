#pragma once

#include <atomic>
#include <deque>
#include <variant>

#include "generation/prefix_cache.hpp"
#include "generation/sequence.hpp"

namespace troupe::generation {

/// Decides which sequences run, by the memory that their caches need. Batching is not its job: the
/// runtime does that for any requests of one model.
///
/// A sequence reserves memory for some hundreds of tokens at a time, since most replies end long
/// before their limit. One that can get no more gives its memory back and waits at the head of the
/// queue. It later computes its tokens again, as a prompt. So does one whose caches are lost
/// with a worker.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(DecodingLoop decoding, const GeneratorOptions& options, std::size_t runtime_memory);

  void submit(std::shared_ptr<Sequence> sequence);
  void cancel(const std::shared_ptr<Sequence>& sequence);

  const DecodingLoop loop;
  PrefixCache prefixes;

 private:
  /// Starts all that may start.
  void dispatch();
  /// Null if none may.
  std::shared_ptr<Sequence> admit();
  /// Starts a run of the loop. It gives the result instead if that has ended already.
  std::variant<Pending, Result> try_to_run(const std::shared_ptr<Sequence>& sequence);
  Ids step(Sequence& sequence, const Logits& logits);
  Step step_of(const Sequence& sequence, Ids tokens) const;
  /// After a run. Says whether the sequence is to end, or else has it wait again.
  bool settle(const std::shared_ptr<Sequence>& sequence, const Result& result);

  // These need the lock.
  bool reserve(Sequence& sequence, bool must);
  std::size_t bytes_of(const Sequence& sequence, std::size_t tokens) const;
  void note_deadline(const Sequence& sequence);

  const std::size_t memory_limit_;
  const std::size_t max_running_;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Sequence>> waiting_;
  std::size_t running_ = 0;
  std::size_t reserved_ = 0;
  /// How many may run. It is lower for a while after the runtime has run out of memory.
  std::size_t places_;
  std::uint64_t admissions_ = 0;
  /// No waiting sequence has an earlier one.
  std::atomic<Clock::time_point> next_deadline_ = Clock::time_point::max();
};

}  // namespace troupe::generation
