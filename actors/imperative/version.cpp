#include "actors/imperative/version.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// Ends an event, and then deletes itself.
class Announcer final : public Waiter {
 public:
  Announcer(VersionPtr version, Event event)
      : version_(std::move(version)), event_(std::move(event)) {}

  void wake(ExecutionUnit* /*unit*/) noexcept override {
    const std::unique_ptr<Announcer> self(this);
    const Visit visit(nullptr);
    warn_if_throws("ending the event of an array", [&] {
      const auto& failure = version_->failure;
      event_.finish(failure ? std::optional<std::string>(failure->error->what()) : std::nullopt);
    });
  }

 private:
  VersionPtr version_;
  Event event_;
};

}  // namespace

void Version::wait() {
  if (is_ready()) return;
  const Execution* const inside = Execution::current();
  require(inside == nullptr ||
              !inside->is_within([&](const Execution& outer) { return &outer == writer_; }),
          "an operator cannot wait for an array that it writes");
  published_.wait_eagerly();
}

bool Version::publish(VersionPtr version, ExecutionUnit& unit) noexcept {
  return version->published_.complete(&unit, [&] { version.reset(); });
}

Value Version::consume(VersionPtr version) noexcept {
  const VersionPtr given_up = std::move(version);
  return given_up->is_unique() ? std::move(given_up->value) : given_up->value;
}

Event event_for(VersionPtr version) {
  Event event;
  event.record();
  Version& awaited = *version;
  auto* const announcer = new Announcer(std::move(version), event);
  if (!awaited.listen(*announcer)) announcer->wake(nullptr);
  return event;
}

}  // namespace troupe::actors
