#include "actors/imperative/dispatcher.hpp"

#include <algorithm>

#include "actors/imperative/invocation.hpp"
#include "graph/ir/pen.hpp"

namespace troupe::actors {
namespace {

/// Call under the mutex. It first takes the shape from the value, if that has come since.
const Array::Cell& settled_cell(const Array& array) {
  Array::Cell& cell = ArrayAccess::cell(array);
  require(!cell.is_symbolic,
          "an array from a body of control flow has no value of its own; return it from there");
  if (!is_settled(cell.type) && cell.version->is_ready() && !cell.version->failure) {
    cell.type.shape = cell.version->value.tensor().shape();
  }
  return cell;
}

std::vector<ir::Fact> facts_of(std::span<const Array> arrays) {
  std::vector<ir::Fact> facts(arrays.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (!arrays[index]) continue;
    const Array::Cell& cell = settled_cell(arrays[index]);
    facts[index].type = cell.type;
    if (cell.device == Device() && cell.version->is_ready() && cell.version->value.is_tensor()) {
      facts[index].value = cell.version->value.tensor();
    }
  }
  while (!facts.empty() && facts.back().type.kind == Value::Kind::none) facts.pop_back();
  return facts;
}

ir::Graph graph_of(const Call& call, const std::vector<ir::Fact>& inputs) {
  ir::Graph graph("");
  ir::Edges operands;
  for (const ir::Fact& input : inputs) {
    operands.push_back(input.type.kind == Value::Kind::none
                           ? nullptr
                           : graph.add_input({std::to_string(operands.size()), input.type}));
  }
  const std::string name(call.name.empty() ? call.op.def().name : call.name);
  for (ir::Edge* const output : ir::Pen{graph, name}.add(call.op, operands, call.outputs.size())) {
    graph.add_output({"", output->type}, output);
  }
  return graph;
}

}  // namespace

Dispatcher::Dispatcher(RuntimeCore& runtime) : runtime_(runtime), slabs_(sizeof(Invocation)) {}

void Dispatcher::issue(const Call& call, const Array::Cell& home) {
  runtime_.require_own_process();
  Lock lock(mutex_);
  for (const Array& target : call.outputs) {
    if (!target || is_settled(settled_cell(target).type)) continue;
    lock.unlock();
    target.shape();
    lock.lock();
  }
  std::shared_ptr<CompiledCall> compiled = compiled_for(call, home.device, lock);
  const CompiledCall& found = *compiled;
  const bool refines =
      !found.is_settled && !call.op.traits().opaque && !call.op.def().expands_at_once();
  const std::vector<Type> refined = refines ? refine(call, found) : std::vector<Type>();
  enqueue(std::move(compiled), refines ? refined : found.outputs, call.inputs, call.outputs, home,
          lock);
}

Arrays Dispatcher::issue(const ir::Graph& graph, const CompileOptions& options,
                         std::span<const Array> inputs, const Array::Cell& home,
                         const std::string& key) {
  const Gate::Pass pass = runtime_.enter();
  std::shared_ptr<CompiledCall> compiled;
  CallCache::Entries ousted;
  Lock lock(mutex_);
  if (const std::shared_ptr<CompiledCall>* const known = cache_.find(key)) {
    compiled = *known;
  } else {
    lock.unlock();
    compiled = std::make_shared<CompiledCall>(runtime_, graph, options);
    lock.lock();
    if (!key.empty()) ousted = cache_.add(key, compiled);
  }
  require_open();
  Arrays outputs(compiled->outputs.size());
  enqueue(compiled, compiled->outputs, inputs, outputs, home, lock);
  return outputs;
}

std::shared_ptr<CompiledCall> Dispatcher::compiled_for(const Call& call, Device device,
                                                       Lock& lock) {
  while (true) {
    require_open();
    key_.clear();
    key_.add(call.op);
    key_.add(device.kind == Device::Kind::cpu ? -1 : device.index);
    key_.add(call.outputs.size());
    key_.add(call.name);
    for (const Array& input : call.inputs) {
      static const Type nothing{.kind = Value::Kind::none};
      key_.add(input ? settled_cell(input).type : nothing);
    }
    if (const std::shared_ptr<CompiledCall>* const known = cache_.find(key_.text())) return *known;

    const std::string key = key_.text();
    std::vector<ir::Fact> inputs = facts_of(call.inputs);
    lock.unlock();
    {
      const Gate::Pass pass = runtime_.enter();
      auto compiled = std::make_shared<CompiledCall>(
          runtime_, graph_of(call, inputs),
          CompileOptions{.device = device, .optimize = false, .outputs_stay_on_device = true});
      inputs.clear();
      CallCache::Entries ousted;
      const std::scoped_lock adding(mutex_);
      ousted = cache_.add(key, std::move(compiled));
    }
    lock.lock();
  }
}

std::vector<Type> Dispatcher::refine(const Call& call, const CompiledCall& compiled) {
  const std::vector<ir::Fact> inputs = facts_of(call.inputs);
  try {
    return ir::Inference(call.op, inputs, call.outputs.size()).outputs();
  } catch (const Error& error) {
    throw compiled.label.explain(error, inputs);
  }
}

void Dispatcher::enqueue(std::shared_ptr<CompiledCall> compiled, std::span<const Type> types,
                         std::span<const Array> inputs, std::span<Array> outputs,
                         const Array::Cell& home, Lock& lock) {
  ThreadPool& threads = runtime_.cpu().threads;
  const CompiledCall& where = *compiled;
  std::unique_ptr<Invocation> invocation(
      new (slabs_) Invocation(runtime_, ledger_, std::move(compiled), where.plan->entries.size()));
  Invocation::Outcome outcome;
  invocation->prepare(threads.is_synchronous() ? &outcome : nullptr);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) {
      outputs[index] = ArrayAccess::make(home.runtime, where.device_of(types[index]), types[index]);
      continue;
    }
    const Type& target = ArrayAccess::cell(outputs[index]).type;
    try {
      require_destination(index, target, types[index]);
    } catch (const Error& error) {
      throw where.label.explain(error, facts_of(inputs));
    }
    if (!is_settled(types[index])) invocation->expect(index, target);
  }

  // Nothing can fail from here on.
  auto read = invocation->inputs().begin();
  for (const Array& input : inputs) {
    if (input) *read++ = ArrayAccess::cell(input).version;
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    VersionPtr old = invocation->outputs()[index];
    old.swap(ArrayAccess::cell(outputs[index]).version);
    if (!old || std::ranges::count(invocation->inputs(), old) > 0) continue;
    // A write makes good an error only once the application has had it.
    const bool is_forgiven = old->is_ready() && old->failure && ledger_.is_thrown(*old->failure);
    if (!is_forgiven) invocation->predecessors()[index] = std::move(old);
  }
  invocation->ticket = ledger_.issue();
  lock.unlock();

  const Job* const origin = invocation->origin;
  invocation.release()->start();
  if (!threads.is_synchronous()) return;
  threads.work_until(origin, outcome.ended);
  if (!outcome.failure) return;
  outcome.failure->is_thrown = true;
  throw Error(*outcome.failure->error);
}

void Dispatcher::require_open() const {
  if (runtime_.gate().is_closed()) throw runtime_.gate().why_closed();
}

Dispatcher::Glimpse Dispatcher::look_at(const Array& array) {
  runtime_.require_own_process();
  const std::scoped_lock lock(mutex_);
  const Array::Cell& cell = settled_cell(array);
  return {cell.type, cell.version};
}

void Dispatcher::overwrite(const Array& array, Tensor value) {
  runtime_.require_own_process();
  const Type type = Type::of(value);
  VersionPtr version = make_version(Value(std::move(value)));
  const std::scoped_lock lock(mutex_);
  Array::Cell& cell = ArrayAccess::cell(array);
  cell.type.shape = type.shape;
  cell.version.swap(version);
}

Ledger::Period Dispatcher::drain() {
  const std::unique_lock turn = wait_for_lock(draining_);
  Lock lock(mutex_);
  const Ledger::Period period = ledger_.close_period();
  lock.unlock();
  ledger_.wait_out(period);
  return period;
}

void Dispatcher::wait_all() {
  const Execution* const inside = Execution::current();
  require(
      inside == nullptr,
      "wait_all cannot be called from inside an operator, for which it might have to wait; wait "
      "for the arrays instead");
  if (const auto error = ledger_.settle(drain())) throw Error(*error);
}

void Dispatcher::stop() {
  drain();
  CallCache old(most_calls);
  const std::scoped_lock lock(mutex_);
  std::swap(old, cache_);
}

}  // namespace troupe::actors
