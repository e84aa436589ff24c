#pragma once

#include "actors/model/promise.hpp"
#include "troupe/pipeline.hpp"

namespace troupe::actors {

/// The answer to `Pipeline::submit`: the one result of a stream of one item.
class Reply final : public Promise {
 public:
  /// Sends `item` through the pipeline. If anything is wrong, the reply ends with it.
  static std::shared_ptr<Reply> to(const std::shared_ptr<PipelineCore>& core, Item item,
                                   const PipelineRequestOptions& options);

  void cancel() override;

 private:
  void take(const Result& result);
  void conclude(StreamEnd end) noexcept;
  void refuse_deadlock() const override;

  std::weak_ptr<PipelineCore> core_;
  std::weak_ptr<StreamState> stream_;
  std::size_t results_ = 0;
};

}  // namespace troupe::actors
