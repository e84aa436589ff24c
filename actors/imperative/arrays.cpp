// The public handle, and calls by an operator's struct.

#include "actors/imperative/compiled_call.hpp"
#include "actors/imperative/dispatcher.hpp"
#include "actors/imperative/recorder.hpp"
#include "actors/imperative/tracing.hpp"
#include "graph/builder/operator.hpp"
#include "graph/ir/pen.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/sparse.hpp"
#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe {
namespace {

using actors::look_at;
using actors::VersionPtr;

void require_holds_arrays(Device device) {
  if (device == memory_of(device)) return;
  fail(ErrorCode::no_device,
       "an array lives on cpu or on a GPU, and {} is only for models and stages",
       to_string(device));
}

/// Calls outlast their caller's promise to leave borrowed memory alone, so on the CPU it is copied.
Tensor hold(actors::RuntimeCore& runtime, const Tensor& value, Device device) {
  require_holds_arrays(device);
  Tensor moved = runtime.transfer(value, device);
  if (!is_on_host(moved)) return moved;
  return kernels::for_application(runtime.cpu().context(), moved).tensor();
}

/// Waits for it, and throws its failure.
const Value& value_of(const VersionPtr& version) {
  version->wait();
  if (!version->failure) return version->value;
  version->failure->is_thrown = true;
  throw Error(*version->failure->error);
}

template <class Op>
Array combine(const Array& a, const Array& b, Array target = {}) {
  static const ir::Op& op = *new ir::Op(Op{});
  actors::perform({op, std::array{a, b}, {&target, 1}});
  return target;
}

ir::Op callable_op(std::any op, const NodeOptions& options) {
  ir::Op made = ir::public_op(std::move(op), options.engine);
  require(!made.traits().internal, "{} cannot be called", made.def().name);
  return made;
}

}  // namespace

Array actors::make_array(const std::shared_ptr<RuntimeCore>& runtime, const Tensor& value,
                         Device device) {
  const Tensor held = hold(*runtime, value, device);
  return ArrayAccess::make(runtime, device, Type::of(held), make_version(Value(held)));
}

Array Runtime::array(const Tensor& value) const { return array(value, fetched(value).device()); }

Array Runtime::array(const Tensor& value, Device device) const {
  return actors::make_array(RuntimeAccess::core(*this), value, device);
}

Array Runtime::array(const SparseTensor& value) const {
  const Value held(value);
  return ArrayAccess::make(RuntimeAccess::core(*this), Device(), Type::of(held),
                           actors::make_version(held));
}

void Runtime::wait_all() const {
  RuntimeAccess::core(*this)->feature<actors::Dispatcher>().wait_all();
}

DType Array::dtype() const { return ArrayAccess::cell(*this).type.dtype; }
Storage Array::storage() const { return storage_of(ArrayAccess::cell(*this).type.kind); }

Device Array::device() const { return ArrayAccess::cell(*this).device; }

Shape Array::shape() const {
  if (const Cell& cell = ArrayAccess::cell(*this); cell.is_symbolic) {
    require(cell.type.shape.has_value(), "the shape of this array of a body is not known yet");
    return cell.type.shape.value_or(Shape());
  }
  const auto [type, version] = look_at(*this);
  return type.shape && type.shape->is_static()
             ? *type.shape
             : Type::of(value_of(version)).shape.value_or(Shape());
}

void Array::wait() const { value_of(look_at(*this).version); }
Event Array::ready() const { return actors::event_for(look_at(*this).version); }

Tensor Array::read() const {
  return ArrayAccess::cell(*this).runtime->transfer(value_of(look_at(*this).version).tensor(),
                                                    Device());
}

SparseTensor Array::read_sparse() const { return value_of(look_at(*this).version).sparse(); }

void Array::assign(const Tensor& value) const {
  const Cell& cell = ArrayAccess::cell(*this);
  if (actors::Tracing::current() != nullptr) {
    return invoke_into({this, 1}, ops::Identity{},
                       std::array{actors::make_array(cell.runtime, value, Device())});
  }
  if (const auto* const recorder = actors::Recorder::current())
    recorder->refuse_write(*this, "assign");
  auto [type, version] = look_at(*this);
  if (!actors::is_settled(type)) {
    version->wait();
    if (!version->failure) type = Type::of(version->value);
  }
  const Type given = Type::of(value);
  require(given == type || (given.dtype == type.dtype && !actors::is_settled(type)),
          "an array of {} cannot be assigned {}", type, given);
  cell.runtime->feature<actors::Dispatcher>().overwrite(*this,
                                                        hold(*cell.runtime, value, cell.device));
}

Array Array::copy_to(Device device) const {
  const Cell& cell = ArrayAccess::cell(*this);
  if (device == cell.device || actors::Tracing::current() != nullptr)
    return actors::snapshot(*this);
  require_holds_arrays(device);
  // A plan for a GPU takes its inputs on either side, so this is a graph that only passes one on.
  require(storage() == Storage::dense, "a sparse array stays on the CPU");
  if (device != Device()) require_accelerated(dtype(), device);
  if (device != Device() && cell.device != Device()) return copy_to(Device()).copy_to(device);
  const Array source = actors::snapshot(*this);
  ir::Graph graph("");
  ir::Edge* const input = graph.add_input({"0", ArrayAccess::cell(source).type});
  ir::Edge* const output = ir::Pen{graph, "copy_to"}.add(ir::Op(ops::Identity{}), {input})[0];
  graph.add_output({"", output->type}, output);
  const CompileOptions options{.device = device == Device() ? cell.device : device,
                               .outputs_stay_on_device = device != Device()};
  const Arrays moved =
      cell.runtime->feature<actors::Dispatcher>().issue(graph, options, {&source, 1}, cell);
  if (actors::Recorder* const recorder = actors::Recorder::current()) {
    recorder->add({recorder->slot_of(source)}, moved, [home = cell.device](const Arrays& seeds) {
      return Arrays{actors::dense(seeds.front()).copy_to(home)};
    });
  }
  return moved.front();
}

Arrays invoke_node(std::any op, std::span<const Array> inputs, const NodeOptions& options) {
  return actors::perform(callable_op(std::move(op), options), inputs, {}, options.outputs,
                         options.name);
}

void invoke_into(std::span<const Array> outputs, std::any op, std::span<const Array> inputs,
                 const NodeOptions& options) {
  require(!outputs.empty() && std::ranges::all_of(outputs, &Array::operator bool),
          "invoke_into needs an array for each output");
  actors::perform(callable_op(std::move(op), options), inputs, outputs, options.outputs,
                  options.name);
}

Array operator+(const Array& a, const Array& b) { return combine<ops::Add>(a, b); }
Array operator-(const Array& a, const Array& b) { return combine<ops::Sub>(a, b); }
Array operator*(const Array& a, const Array& b) { return combine<ops::Mul>(a, b); }
Array operator/(const Array& a, const Array& b) { return combine<ops::Div>(a, b); }

Array operator+=(const Array& a, const Array& b) { return combine<ops::Add>(a, b, a); }
Array operator-=(const Array& a, const Array& b) { return combine<ops::Sub>(a, b, a); }
Array operator*=(const Array& a, const Array& b) { return combine<ops::Mul>(a, b, a); }
Array operator/=(const Array& a, const Array& b) { return combine<ops::Div>(a, b, a); }

}  // namespace troupe
