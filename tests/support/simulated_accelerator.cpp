// The accelerator's interface, over a `Simulation`.

#include <algorithm>
#include <cstring>

#include "graph/ir/control.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/ir/op_registry.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/offload.hpp"
#include "support/fail.hpp"
#include "tests/support/simulation.hpp"

namespace troupe::test {
namespace {

using kernels::Call;
using Action = Simulation::Action;
using Actions = std::vector<Action>;
using Counts = Simulation::Counts;
using Tensors = std::vector<Tensor>;

const kernels::Context& one_thread() {
  static struct : kernels::Threads {
    int count() const override { return 1; }
    void parallel_for(int tasks, FunctionRef<void(int)> task) override {
      for (int index = 0; index < tasks; ++index) task(index);
    }
  } threads;
  static const kernels::Context context{threads, BufferPool::uncached()};
  return context;
}

void run(const Actions& actions) {
  for (const Action& action : actions) action();
}

/// A queue, or a capture's stand-in for one.
class Commands : public kernels::Queue {
 public:
  explicit Commands(Simulation& simulation) : device(simulation) {}

  virtual void add(Action action) = 0;

  /// Adds a command that gets `tensors` as if they were on the host. Like a real one it keeps only
  /// their addresses, and reads at once those that are on the host.
  void add(const Tensors& tensors, std::function<void(const Tensors&)> body) {
    Tensors seen;
    std::vector<const void*> addresses;
    for (const Tensor& tensor : tensors) {
      if (!tensor || is_on_host(tensor)) {
        seen.push_back(tensor ? clone(tensor) : tensor);
        continue;
      }
      seen.push_back(tensor_over(borrow_buffer(data_of(tensor), {}), tensor.dtype(), tensor.shape(),
                                 tensor.strides()));
      if (tensor.size() > 0) addresses.push_back(data_of(tensor));
    }
    add([&simulation = device, seen, addresses, body = std::move(body)] {
      const auto is_usable = [&](const void* address) { return simulation.may_use(address); };
      if (std::ranges::all_of(addresses, is_usable)) body(seen);
    });
  }

  void copy(const Tensor& source, const Tensor& target) override {
    if (is_on_host(target) || (is_on_host(source) && source.size() > 1)) {
      device.complain("a copy was given memory of the host");
    }
    add({source, target}, [](const Tensors& both) {
      kernels::copy(one_thread(), clone(both[0]).cast(both[1].dtype()), both[1]);
    });
  }

  void lend(FunctionRef<void(void*)> body) override { body(this); }

  Simulation& device;
};

struct Marker final : kernels::Marker {
  Marker(Simulation& of, Simulation::Point at) : device(of), point(std::move(at)) {}
  bool is_reached() const override { return device.is_reached(point); }

  Simulation& device;
  Simulation::Point point;
};

struct CommandGraph final : kernels::CommandGraph {
  struct Script {
    Actions actions;
    std::atomic<bool> in_flight = false;
  };

  CommandGraph(Simulation& of, Actions actions)
      : device(of), script(std::make_shared<Script>(std::move(actions))) {
    device.count(&Counts::recordings);
    device.count(&Counts::live_recordings);
  }
  ~CommandGraph() override {
    if (script->in_flight && !device.lost) device.complain("a recording did not outlast a launch");
    device.count(&Counts::live_recordings, -1);
  }

  Simulation& device;
  std::shared_ptr<Script> script;
};

class Queue final : public Commands {
 public:
  using Commands::Commands;

  void add(Action action) override { device.enqueue(*stream_, {std::move(action), {}}); }

  void wait_for(const kernels::Marker& marker) override {
    device.enqueue(*stream_, {nullptr, static_cast<const Marker&>(marker).point});
  }
  void free(std::byte* memory) noexcept override { device.free(stream_.get(), memory); }
  std::byte* allocate(std::size_t bytes) override { return device.allocate(stream_.get(), bytes); }

  void transfer(const std::byte* source, std::byte* target, std::size_t bytes) override {
    device.count(&Counts::transfers);
    add([=, &simulation = device] {
      if (simulation.may_use(source) && simulation.may_use(target)) {
        std::memcpy(target, source, bytes);
      }
    });
  }

  void launch(const kernels::CommandGraph& recording) override {
    const auto& script = static_cast<const CommandGraph&>(recording).script;
    if (script->in_flight.exchange(true)) device.complain("a recording was in flight twice");
    device.count(&Counts::launches);
    add([script] {
      run(script->actions);
      script->in_flight = false;
    });
  }

  std::unique_ptr<kernels::Marker> mark() override {
    return std::make_unique<Marker>(device, device.end_of(stream_));
  }

 private:
  std::shared_ptr<Simulation::Stream> stream_ = device.add_stream();
};

class Capture final : public kernels::Capture, public Commands {
 public:
  using Commands::add;
  using Commands::Commands;

  void add(Action action) override { actions_.push_back(std::move(action)); }
  kernels::Queue& queue() override { return *this; }

  void branch(const Tensor& condition, Body then, Body otherwise) override {
    add({condition}, [sides = std::array{record(then), record(otherwise)}](const Tensors& seen) {
      run(sides[seen[0].item<bool>() ? 0 : 1]);
    });
  }

  void loop(const Tensor& condition, const Tensor& counters, Body body) override {
    add({condition, counters}, [&simulation = device, actions = record(body)](const Tensors& seen) {
      auto* const count = data_of<std::int64_t>(seen[1]);
      const std::int64_t last = std::min<std::int64_t>(count[allowed], 1 + simulation.draw(40));
      for (; seen[0].item<bool>() && count[done] < last; ++count[done], ++count[index]) {
        run(actions);
      }
    });
  }

  void read_row(const Tensor& table, const Tensor& counters, const Tensor& row) override {
    add({table, counters, row}, [](const Tensors& seen) {
      kernels::copy(one_thread(), current_row(seen[0], seen[1], seen[2]), seen[2]);
    });
  }
  void write_row(const Tensor& row, const Tensor& counters, const Tensor& table) override {
    add({table, counters, row}, [](const Tensors& seen) {
      kernels::copy(one_thread(), seen[2], current_row(seen[0], seen[1], seen[2]));
    });
  }

  std::unique_ptr<kernels::CommandGraph> finish() override {
    return std::make_unique<CommandGraph>(device, std::move(actions_));
  }

 private:
  static Tensor current_row(const Tensor& table, const Tensor& counters, const Tensor& row) {
    return view(table, row.shape(), row.strides(),
                data_of<std::int64_t>(counters)[done] * row.size());
  }

  Actions record(Body body) {
    Actions outer = std::exchange(actions_, {});
    body();
    return std::exchange(actions_, std::move(outer));
  }

  void refuse() noexcept { device.complain("a capture was given what cannot be recorded"); }
  void wait_for(const kernels::Marker& /*marker*/) override { refuse(); }
  void free(std::byte* /*memory*/) noexcept override { refuse(); }
  std::byte* allocate(std::size_t /*bytes*/) override { return refuse(), nullptr; }
  void transfer(const std::byte* /*from*/, std::byte* /*to*/, std::size_t /*bytes*/) override {
    refuse();
  }
  void launch(const kernels::CommandGraph& /*recording*/) override { refuse(); }
  std::unique_ptr<kernels::Marker> mark() override { return refuse(), nullptr; }

  Actions actions_;
};

Tensors compute(const ir::Op& op, Tensors values, std::size_t output_count) {
  if (!op.is<ops::FusedElementwise>()) {
    return kernels::cpu::evaluate(one_thread(), op, values, output_count);
  }
  for (const auto& step : op.as<ops::FusedElementwise>().steps) {
    Tensors operands;
    for (const auto& operand : step.operands)
      operands.push_back(operand ? values[*operand] : Tensor());
    values.push_back(compute(step.op, operands, 1).front());
  }
  return {values.back()};
}

/// Has the CPU's kernel run later. What that throws is a fault.
void enqueue_kernel(const ir::Op& op, Call& call) {
  auto& commands = static_cast<Commands&>(call.context().offload->queue());
  if (dynamic_cast<Queue*>(&commands) != nullptr) commands.device.count(&Counts::kernels);
  Tensors tensors;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    tensors.push_back(call.has(index) ? call.input(index) : Tensor());
    if (call.has(index) && is_on_host(tensors.back()) != (index >= op.def().first_setting)) {
      commands.device.complain(fmt::format("input {} of {} was misplaced", index, op.def().name));
    }
  }
  for (std::size_t index = 0; index < call.output_count(); ++index) {
    tensors.push_back(call.output(index));
  }

  const auto error = std::make_shared<std::optional<Error>>();
  kernels::Fault* const fault =
      call.context().offload->watch([error](const kernels::Fault&) { return error->value(); });
  commands.add(
      tensors, [=, inputs = std::ssize(tensors) - call.output_count()](const Tensors& seen) {
        auto output = seen.begin() + static_cast<std::ptrdiff_t>(inputs);
        try {
          for (const Tensor& result : compute(op, {seen.begin(), output}, seen.end() - output)) {
            kernels::copy(one_thread(), result, *output++);
          }
        } catch (const Error& thrown) {
          if (std::exchange(fault->raised, 1) == 0) *error = thrown;
          for (; output != seen.end(); ++output) kernels::clear(one_thread(), *output);
        }
      });
}

class Accelerator final : public kernels::Accelerator {
 public:
  explicit Accelerator(std::shared_ptr<Simulation> simulation) : device_(std::move(simulation)) {
    for (const ir::OpDef& def : ir::OpRegistry::builtin().all()) {
      const bool has_kernel = kernels::cpu::registry().has(def) || def.name == "FusedElementwise";
      if (!has_kernel || def.types != nullptr || def.traits.effectful || def.name == "Resize") {
        continue;
      }
      const kernels::KernelRegistry::Builder builder = [](kernels::Blueprint& blueprint) {
        return [op = blueprint.node().op](Call& /*call*/) {
          return [op](Call& call) { enqueue_kernel(op, call); };
        };
      };
      const bool is_product = def.name.ends_with("MatMul") || def.name.ends_with("Conv") ||
                              def.name == "FusedAttention";
      kernels_.insert(def.defaults.type(), builder)
          .halves(is_product          ? ir::Halves::always
                  : def.name == "Exp" ? ir::Halves::never
                                      : ir::Halves::follow);
    }
    add_assembling_kernels(kernels_);
    add_view_kernels(kernels_);
  }

  const kernels::KernelRegistry& kernels() const override { return kernels_; }
  std::size_t capacity() const override { return device_->capacity; }
  std::unique_ptr<kernels::Queue> make_queue() override {
    return std::make_unique<Queue>(*device_);
  }
  std::unique_ptr<kernels::Capture> make_capture() override {
    return std::make_unique<Capture>(*device_);
  }
  std::byte* pin(std::size_t bytes) override { return device_->allocate(nullptr, bytes); }
  void unpin(std::byte* memory) noexcept override { device_->free(nullptr, memory); }
  void trim() noexcept override {}

 private:
  std::shared_ptr<Simulation> device_;
  kernels::KernelRegistry kernels_{Engine::cuda};
};

}  // namespace

void enqueue_on(void* stream, const std::vector<const void*>& addresses, Action action) {
  auto& commands = *static_cast<Commands*>(stream);
  commands.add([&device = commands.device, addresses, action = std::move(action)] {
    const auto is_usable = [&](const void* address) { return device.may_use(address); };
    if (std::ranges::all_of(addresses, is_usable)) action();
  });
}

std::unique_ptr<kernels::Accelerator> make_accelerator(std::shared_ptr<Simulation> simulation) {
  return std::make_unique<Accelerator>(std::move(simulation));
}

}  // namespace troupe::test
