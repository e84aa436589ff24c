#pragma once

#include "actors/imperative/compiled_call.hpp"
#include "actors/imperative/ledger.hpp"
#include "actors/imperative/slabs.hpp"
#include "actors/nodes/execution.hpp"

namespace troupe::actors {

/// One imperative call, from when it is issued until its outputs are ready. It waits for its
/// operands without a thread or a frame, and deletes itself at the end.
class Invocation final : public Execution, private Waiter {
 public:
  /// How it ended, for a caller that runs it.
  struct Outcome {
    Completion ended;
    std::shared_ptr<CallFailure> failure;
  };

  Invocation(RuntimeCore& runtime, Ledger& ledger, std::shared_ptr<CompiledCall> compiled,
             std::size_t input_count);

  static void* operator new(std::size_t /*size*/, Slabs& slabs) { return slabs.allocate(); }
  static void operator delete(void* memory, Slabs& /*slabs*/) { Slabs::free(memory); }
  // NOLINTNEXTLINE(misc-new-delete-overloads): it frees what the placement form allocates.
  static void operator delete(void* memory) { Slabs::free(memory); }

  // The dispatcher fills these in, and then starts it.

  std::span<VersionPtr> inputs() { return operands_.first(input_count_); }
  /// For each output, the version that it overwrites, or null. The call fails if that does.
  std::span<VersionPtr> predecessors() { return operands_.subspan(input_count_, output_count()); }
  std::span<VersionPtr> outputs() { return operands_.last(output_count()); }
  /// Has it check that an output fits its array, when that cannot be known beforehand.
  void expect(std::size_t output, const Type& type) { expected_.emplace_back(output, type); }
  Ledger::Ticket ticket{};

  /// `outcome` is null unless the runtime is synchronous.
  void prepare(Outcome* outcome);
  void start() noexcept { wake(nullptr); }

 private:
  std::size_t output_count() const { return (operands_.size() - input_count_) / 2; }

  void wake(ExecutionUnit* unit) noexcept override;
  void run(ExecutionUnit& unit) noexcept override;
  /// Offers the memory of what is overwritten, where nothing else can read that.
  void offer_destinations();
  void complete(const Payload& ending, std::span<Envelope> results,
                ExecutionUnit& unit) noexcept override;
  std::shared_ptr<const Error> check_results() noexcept;
  void finish(const std::shared_ptr<CallFailure>& failure, ExecutionUnit& unit) noexcept;

  RuntimeCore& runtime_;
  Ledger& ledger_;
  const std::shared_ptr<CompiledCall> compiled_;
  const std::size_t input_count_;
  /// It lies in the first of these if that has room.
  std::span<VersionPtr> operands_;
  std::array<VersionPtr, 6> few_operands_;
  std::vector<VersionPtr> many_operands_;
  /// How many of the operands it has waited for.
  std::size_t awaited_ = 0;
  std::vector<std::pair<std::size_t, Type>> expected_;
  /// Only of a GPU, which may be lost. The runtime waits for the ledger before it stops.
  Gate::Pass pass_;
  std::unique_ptr<Frame> frame_;
  Outcome* outcome_ = nullptr;
};

}  // namespace troupe::actors
