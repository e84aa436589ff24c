// CAF's library is not instrumented, so ThreadSanitizer cannot see its mailboxes, its scheduler and
// its reference counts order anything. A program that links to this has these functions stand in
// front of CAF's. They tell of those hand-offs, and of no others.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <atomic>
#include <caf/blocking_actor.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/ref_counted.hpp>
#include <caf/scheduled_actor.hpp>

namespace {

/// CAF's own definition. A member function takes its object as the first argument.
template <class Function>
Function* original(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol));
}

/// Counts down where the sanitizer sees it, unless this is the last reference, which is for CAF.
bool drop_unless_last(std::atomic<std::size_t>& references) {
  for (std::size_t count = references.load(); count > 1;) {
    if (references.compare_exchange_weak(count, count - 1)) return true;
  }
  // A weak reference may yet become another strong one.
  __tsan_release(&references);
  return false;
}

}  // namespace

namespace caf {

void scheduled_actor::launch(execution_unit* eu, bool lazy, bool hide) {
  static auto* const next = original<void(scheduled_actor*, execution_unit*, bool, bool)>(
      "_ZN3caf15scheduled_actor6launchEPNS_14execution_unitEbb");
  __tsan_release(this);
  next(this, eu, lazy, hide);
}

void event_based_actor::initialize() {
  static auto* const next =
      original<void(event_based_actor*)>("_ZN3caf17event_based_actor10initializeEv");
  __tsan_acquire(this);
  next(this);
  __tsan_release(this);
}

void scheduled_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static auto* const next = original<void(scheduled_actor*, mailbox_element_ptr, execution_unit*)>(
      "_ZN3caf15scheduled_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_"
      "6detail8disposerEEPNS_14execution_unitE");
  __tsan_release(ptr.get());
  next(this, std::move(ptr), eu);
}

invoke_message_result scheduled_actor::consume(mailbox_element& x) {
  static auto* const next = original<invoke_message_result(scheduled_actor*, mailbox_element&)>(
      "_ZN3caf15scheduled_actor7consumeERNS_15mailbox_elementE");
  __tsan_acquire(&x);
  // One thread at a time runs an actor, but it need not be the same each time.
  __tsan_acquire(this);
  const invoke_message_result result = next(this, x);
  __tsan_release(this);
  return result;
}

void blocking_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static auto* const next = original<void(blocking_actor*, mailbox_element_ptr, execution_unit*)>(
      "_ZN3caf14blocking_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_"
      "6detail8disposerEEPNS_14execution_unitE");
  __tsan_release(ptr.get());
  next(this, std::move(ptr), eu);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(mailbox_element& x) {
  static auto* const next = original<intrusive::task_result(mailbox_visitor*, mailbox_element&)>(
      "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE");
  __tsan_acquire(&x);
  return next(this, x);
}

void intrusive_ptr_release(actor_control_block* x) {
  static auto* const next = original<void(actor_control_block*)>(
      "_ZN3caf21intrusive_ptr_releaseEPNS_19actor_control_blockE");
  if (!drop_unless_last(x->strong_refs)) next(x);
}

void intrusive_ptr_release_weak(actor_control_block* x) {
  static auto* const next = original<void(actor_control_block*)>(
      "_ZN3caf26intrusive_ptr_release_weakEPNS_19actor_control_blockE");
  if (!drop_unless_last(x->weak_refs)) next(x);
}

void ref_counted::deref() const noexcept {
  static auto* const next = original<void(const ref_counted*)>("_ZNK3caf11ref_counted5derefEv");
  if (!drop_unless_last(rc_)) next(this);
}

}  // namespace caf
