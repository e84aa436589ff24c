// The public handles.

#include "actors/model/handles.hpp"
#include "actors/model/request.hpp"
#include "actors/model/sequencer.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/builder/builder.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

using actors::checked;
using actors::guarded;
using actors::Promise;
using actors::Request;
using actors::unmoved;
using Scope = actors::Attachment::Scope;

/// In the child of a fork, a request that the parent had not finished has failed.
std::shared_ptr<Promise> outcome_of(const std::shared_ptr<Promise>& promise) {
  if (!unmoved(promise)->is_inherited() || promise->is_done()) return promise;
  return Promise::failed(ProcessBound::left_behind());
}

}  // namespace

const std::shared_ptr<actors::RuntimeCore>& RuntimeAccess::core(const Runtime& runtime) {
  return checked(runtime.core_);
}

const std::shared_ptr<actors::LoadedModel>& RuntimeAccess::loaded(const Model& model) {
  return unmoved(model.loaded_);
}

Runtime::Runtime(Runtime&&) noexcept = default;

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  Runtime old(std::move(other));
  std::swap(core_, old.core_);
  return *this;
}

Runtime::~Runtime() {
  if (!core_) return;
  if (core_->is_inherited()) {
    never_destroy(core_);
    return;
  }
  if (actors::ExecutionUnit::current() == nullptr && !Promise::is_delivering()) {
    core_->shut_down();
    return;
  }
  // Shutting down waits for this very thread.
  core_->close();
  try {
    std::thread([core = core_] { core->shut_down(); }).detach();
  } catch (...) {
    never_destroy(core_);  // Its threads sleep for ever.
  }
}

Model Runtime::load(const std::filesystem::path& path, const CompileOptions& options) const {
  return guarded([&] { return load_on(checked(core_), path, options); });
}

Model Runtime::compile(const Graph& graph, const CompileOptions& options) const {
  return guarded([&] { return compile_on(checked(core_), GraphAccess::copy(graph), options); });
}

Tensor Runtime::transfer(const Tensor& tensor, Device device) const {
  return guarded([&] { return checked(core_)->transfer(tensor, device); });
}

ObserverHandle Runtime::attach(std::shared_ptr<Observer> observer) const {
  return checked(core_)->watchers.attach({std::move(observer), Scope::everything});
}

std::shared_ptr<Observer> Runtime::detach(ObserverHandle handle) const {
  return checked(core_)->watchers.detach(handle);
}

int Runtime::threads() const { return unmoved(core_)->cpu().threads.count(); }

RuntimeCounters Runtime::counters() const { return checked(core_)->counters(); }

RuntimeCounters Runtime::counters(Device device) const {
  return guarded([&] { return checked(core_)->device(device)->counters(); });
}

Outputs Model::run(Inputs inputs, const RequestOptions& options) const {
  const auto request = std::make_shared<Request>(checked(loaded_));
  return request->run_here(std::move(inputs), Request::deadline_for(*loaded_, options)).outputs();
}

Pending Model::submit(Inputs inputs, const RequestOptions& options) const {
  if (unmoved(loaded_)->is_inherited())
    return Pending(Promise::failed(ProcessBound::left_behind()));
  auto request = std::make_shared<Request>(loaded_);
  request->count_as_queued();
  request->submit(std::move(inputs), Request::deadline_for(*loaded_, options));
  return Pending(std::move(request));
}

Stream Model::stream(const StreamOptions& options) const {
  return Stream(std::make_shared<actors::Sequencer>(checked(loaded_), options));
}

const std::vector<Port>& Model::inputs() const {
  return unmoved(loaded_)->program.signature.inputs;
}
const std::vector<Port>& Model::outputs() const {
  return unmoved(loaded_)->program.signature.outputs;
}
const std::vector<NodeInfo>& Model::actors() const {
  return unmoved(loaded_)->program.signature.actors;
}
std::vector<ModelPart> Model::placement() const {
  return guarded([&] { return checked(loaded_)->placement(); });
}
void Model::add_worker(const std::string& address) const {
  guarded([&] { checked(loaded_)->change_workers([&](auto& all) { all.add_worker(address); }); });
}
void Model::remove_worker(const std::string& address) const {
  guarded(
      [&] { checked(loaded_)->change_workers([&](auto& all) { all.remove_worker(address); }); });
}
const Graph& Model::graph() const { return unmoved(loaded_)->written; }
Device Model::device() const { return unmoved(loaded_)->options.device; }
std::size_t Model::concurrency() const { return unmoved(loaded_)->concurrency(); }
NamedValues Model::states() const {
  return guarded([&] { return unmoved(loaded_)->states(); });
}

void Model::monitor(Monitor callback, const MonitorOptions& options) const {
  guarded([&] { checked(loaded_)->monitor(std::move(callback), options); });
}

ObserverHandle Model::attach(std::shared_ptr<Observer> observer) const {
  return checked(loaded_)->watchers.attach({std::move(observer), Scope::requests});
}

ObserverHandle Model::attach(std::shared_ptr<Observer> observer, const std::string& node) const {
  return guarded([&] { return checked(loaded_)->observe_node(std::move(observer), node); });
}

std::shared_ptr<Observer> Model::detach(ObserverHandle handle) const {
  return checked(loaded_)->watchers.detach(handle);
}

const Outputs& Result::outputs() const {
  if (error_) throw Error(*error_);
  return outputs_;
}

const Error& Result::error() const {
  if (!error_) fail(ErrorCode::invalid_argument, "the request succeeded, so it has no error");
  return *error_;
}

Outputs Pending::wait() const { return outcome_of(promise_)->wait_for_application().outputs(); }

bool Pending::wait_for(std::chrono::nanoseconds timeout) const {
  const auto bounded = std::clamp(timeout, std::chrono::nanoseconds::zero(), actors::longest_wait);
  const actors::TimePoint end = std::chrono::steady_clock::now() + bounded;
  const auto outcome = outcome_of(promise_);
  const auto is_over = [&](actors::TimePoint limit) {
    return outcome->wait(std::min(limit, end)) != nullptr || limit >= end;
  };
  if (!actors::Interrupts::outlast(is_over)) actors::Interrupts::raise();
  return outcome->is_done();
}

bool Pending::done() const { return outcome_of(promise_)->is_done(); }

Pending Pending::then(std::function<void(const Result&)> callback) const {
  outcome_of(promise_)->then(std::move(callback));
  return *this;
}

Event Pending::event() const {
  Event ended;
  ended.record();
  then([ended](const Result& result) {
    ended.finish(result.ok() ? std::nullopt : std::optional<std::string>(result.error().what()));
  });
  return ended;
}

void Pending::cancel() const {
  if (!unmoved(promise_)->is_inherited()) promise_->cancel();
}

Pending Stream::push(Inputs inputs, const RequestOptions& options) const {
  if (unmoved(sequencer_)->is_inherited())
    return Pending(Promise::failed(ProcessBound::left_behind()));
  return Pending(sequencer_->push(std::move(inputs), options, true));
}

std::optional<Pending> Stream::try_push(Inputs inputs, const RequestOptions& options) const {
  if (unmoved(sequencer_)->is_inherited()) return push(std::move(inputs), options);
  auto request = sequencer_->push(std::move(inputs), options, false);
  return request ? std::optional(Pending(std::move(request))) : std::nullopt;
}

void Stream::drain() const { checked(sequencer_)->drain(); }

}  // namespace troupe
