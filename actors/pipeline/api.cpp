// The public handles of pipelines.

#include "actors/model/handles.hpp"
#include "actors/model/loaded_model.hpp"
#include "actors/pipeline/reply.hpp"
#include "actors/pipeline/stream_state.hpp"
#include "actors/pipeline/swap.hpp"
#include "graph/builder/builder.hpp"

namespace troupe {

using actors::checked;
using actors::guarded;
using Core = std::shared_ptr<actors::RuntimeCore>;

ModelSource::ModelSource(Model model)
    : load_([model = std::move(model)](const Core& runtime) {
        require(RuntimeAccess::loaded(model)->runtime == runtime,
                "the model belongs to another runtime");
        return model;
      }) {}

ModelSource::ModelSource(const Graph& graph, const CompileOptions& options)
    : load_(
          [own = std::make_shared<Graph>(GraphAccess::copy(graph)), options](const Core& runtime) {
            return actors::compile_on(runtime, GraphAccess::copy(*own), options);
          }) {}

ModelSource::ModelSource(std::filesystem::path file, const CompileOptions& options)
    : load_([file = std::move(file), options](const Core& runtime) {
        return actors::load_on(runtime, file, options);
      }) {}

Model RuntimeAccess::load(const ModelSource& source, const Core& runtime) {
  require(source.load_ != nullptr, "the model's source has been moved from");
  return source.load_(runtime);
}

std::string_view to_string(StreamEnd end) noexcept {
  switch (end) {
    using enum StreamEnd;
    case closed: return "closed";
    case idle: return "idle";
    case failed: return "failed";
    case cancelled: return "cancelled";
    case shut_down: return "shut_down";
  }
  return "unknown";
}

bool PipelineStream::push(Item item, const RequestOptions& options) const {
  return checked(stream_)->push(source_, std::nullopt, std::move(item), options, true);
}

bool PipelineStream::try_push(Item item, const RequestOptions& options) const {
  return checked(stream_)->push(source_, std::nullopt, std::move(item), options, false);
}

bool PipelineStream::push_at(Timestamp timestamp, Item item, const RequestOptions& options) const {
  return checked(stream_)->push(source_, timestamp, std::move(item), options, true);
}

bool PipelineStream::try_push_at(Timestamp timestamp, Item item,
                                 const RequestOptions& options) const {
  return checked(stream_)->push(source_, timestamp, std::move(item), options, false);
}

PipelineStream PipelineStream::source(const std::string& name) const {
  PipelineStream same = *this;
  same.source_ = checked(stream_)->source_named(name);
  return same;
}

void PipelineStream::drain() const { checked(stream_)->drain(); }
void PipelineStream::close() const { checked(stream_)->close(); }
void PipelineStream::cancel() const { checked(stream_)->cancel(); }
StreamEnd PipelineStream::wait() const { return checked(stream_)->wait(); }
bool PipelineStream::is_open() const { return checked(stream_)->is_open(); }
const std::string& PipelineStream::key() const { return actors::unmoved(stream_)->key; }

Pipeline::Pipeline(const Runtime& runtime, std::vector<Stage> stages,
                   const PipelineOptions& options)
    : core_(guarded([&] {
        return actors::PipelineCore::start(RuntimeAccess::core(runtime), std::move(stages),
                                           options);
      })) {}

Pipeline::Pipeline(Pipeline&&) noexcept = default;

Pipeline& Pipeline::operator=(Pipeline&& other) noexcept {
  Pipeline old(std::move(other));
  std::swap(core_, old.core_);
  return *this;
}

Pipeline::~Pipeline() {
  if (core_) core_->is_inherited() ? never_destroy(core_) : core_->shut_down();
}

PipelineStream Pipeline::open(std::string key, PipelineStreamOptions options) const {
  return guarded([&] {
    auto stream =
        std::make_shared<actors::StreamState>(checked(core_), std::move(key), std::move(options));
    core_->open(stream);
    return PipelineStream(std::move(stream));
  });
}

std::optional<PipelineStream> Pipeline::find(const std::string& key) const {
  auto stream = checked(core_)->find(key);
  return stream ? std::optional(PipelineStream(std::move(stream))) : std::nullopt;
}

Pending Pipeline::submit(Item item, const PipelineRequestOptions& options) const {
  return Pending(actors::Reply::to(actors::unmoved(core_), std::move(item), options));
}

void Pipeline::close_and_wait() const { checked(core_)->close(); }

void Pipeline::swap_model(const std::string& stage, const ModelSource& model,
                          const std::vector<Item>& samples) const {
  guarded([&] { actors::swap_model(*checked(core_), stage, model, samples); });
}

std::vector<StageCounters> Pipeline::counters() const { return checked(core_)->counters(); }
std::vector<PathCounters> Pipeline::path_counters() const {
  return checked(core_)->path_counters();
}
void Pipeline::reset_counters() const { checked(core_)->reset_counters(); }

}  // namespace troupe
