#include "bindings/caf/lifeline.hpp"

#include <atomic>

namespace troupe::bindings {
namespace {

PipelineStream open_lifeline(const std::shared_ptr<const Pipeline>& pipeline,
                             const Event& stopped) {
  static std::atomic<std::uint64_t> count = 0;
  stopped.record();
  const auto on_end = [owned = pipeline, stopped](StreamEnd end) {
    end == StreamEnd::closed ? stopped.finish() : stopped.finish("the runtime has shut down");
  };
  return pipeline->open("troupe::caf " + std::to_string(++count), {.on_end = on_end});
}

}  // namespace

Lifeline::Lifeline(const std::shared_ptr<const Pipeline>& pipeline)
    : stream_(open_lifeline(pipeline, stopped)) {}

}  // namespace troupe::bindings
