#pragma once

#include "actors/pipeline/stage_actor.hpp"

namespace troupe::actors {

class Request;

/// Sends a batch to a stage's model as one request, and hands each item its share of the outputs.
/// A batch that fails is sent again in halves, until the items that are to blame fail alone. The
/// items that the stage's guard asks for are also run alone, before any result is handed on.
class ModelStageActor final : public StageActor {
 public:
  using StageActor::StageActor;

  const char* name() const override { return "model stage"; }
  void cancel_if_unwanted() noexcept override;

 private:
  /// Some of `members_`.
  struct Range {
    std::size_t first;
    std::size_t count;
  };

  void prepare() noexcept override;
  bool proceed() noexcept override;

  /// Fails the tasks whose items do not fit the model, and makes a range of the others.
  void collect_arguments();
  /// Each of these is for the last of `ranges_`.
  void send();
  /// Asks the guard. If that refuses, it breaks the range up and returns false.
  bool admit();
  void break_up();
  void conclude();
  void conclude_check(const Result& alone);
  void hand_out();
  void retry_or_fail(const Error& error);

  std::span<Task* const> members_in(Range range) const {
    return std::span(members_).subspan(range.first, range.count);
  }
  std::span<const Arguments> arguments_in(Range range) const {
    return std::span(arguments_).subspan(range.first, range.count);
  }

  /// The model that the batch began on.
  std::shared_ptr<const ModelBinding> binding_;
  std::vector<Task*> members_;
  std::vector<Arguments> arguments_;
  /// What has yet to be run, or is running.
  std::vector<Range> ranges_;
  /// For the last of those: the checks that are left, and once it has run, each item's outputs.
  BatchGuard::Checks checks_;
  std::vector<std::vector<Value>> outputs_;
  /// Set under the pipeline's lock.
  std::shared_ptr<Request> request_;
};

}  // namespace troupe::actors
