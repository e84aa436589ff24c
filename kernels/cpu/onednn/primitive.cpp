#include "kernels/cpu/onednn/primitive.hpp"

#include <algorithm>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu::onednn {
namespace {

/// Lends the device's threads to oneDNN, so that it starts none of its own.
class Threadpool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threadpool(Threads& threads) : threads_(threads) {}

  int get_num_threads() const override { return threads_.count(); }
  bool get_in_parallel() const override { return inside_task; }
  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int tasks, const std::function<void(int, int)>& task) override {
    threads_.parallel_for(tasks, [&](int index) {
      const bool outer = std::exchange(inside_task, true);
      task(index, tasks);
      inside_task = outer;
    });
  }

 private:
  static inline thread_local bool inside_task = false;

  Threads& threads_;
};

dnnl::fpmath_mode math_mode(Precision precision) {
  switch (precision) {
    case Precision::tf32: return dnnl::fpmath_mode::tf32;
    case Precision::bf16: return dnnl::fpmath_mode::bf16;
    case Precision::f16: return dnnl::fpmath_mode::f16;
    case Precision::f32: break;
  }
  return dnnl::fpmath_mode::strict;
}

const dnnl::engine& cpu_engine() {
  // Never destroyed, because a runtime that is a static object may outlive it.
  static const dnnl::engine& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return cpu;
}

}  // namespace

EngineInUse::EngineInUse(const Context& context) : dnnl::engine(cpu_engine()) {
  dnnl_threadpool_interop_set_max_concurrency(context.threads.count());
}

dnnl::memory::dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

Layout layout_of(const Shape& shape, const Strides& strides, Element element) {
  return {dims_of(shape), element, dims_of(strides)};
}

Layout contiguous_layout(const Shape& shape, Element element) {
  return layout_of(shape, row_major(shape), element);
}

Layout any_layout(const Shape& shape, Element element) {
  return {dims_of(shape), element, dnnl::memory::format_tag::any};
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

dnnl::primitive_attr product_attributes(const Context& context, bool accumulates) {
  dnnl::post_ops steps;
  if (accumulates) steps.append_sum();
  dnnl::primitive_attr result = attributes();
  result.set_post_ops(steps);
  result.set_fpmath_mode(math_mode(context.precision));
  return result;
}

void append_activation(dnnl::post_ops& steps, const ops::Activation& activation) {
  using dnnl::algorithm;
  const auto append = [&](algorithm kind) {
    steps.append_eltwise(kind, activation.alpha, activation.beta);
  };
  switch (activation.kind) {
    using enum ops::Activation::Kind;
    case none: break;
    case relu:
    case leaky_relu: append(algorithm::eltwise_relu); break;
    case clip: append(algorithm::eltwise_clip); break;
    case hard_sigmoid: append(algorithm::eltwise_hardsigmoid); break;
    case hard_swish: steps.append_eltwise(algorithm::eltwise_hardswish, 1.0F / 6, 0.5F); break;
    case sigmoid: append(algorithm::eltwise_logistic); break;
    case swish: append(algorithm::eltwise_swish); break;
    case tanh: append(algorithm::eltwise_tanh); break;
    case gelu: append(algorithm::eltwise_gelu_erf); break;
    case gelu_tanh: append(algorithm::eltwise_gelu_tanh); break;
  }
}

dnnl::reorder::primitive_desc reorder(const Context& context, const Layout& from,
                                      const Layout& to) {
  return {engine(context), from, engine(context), to, attributes()};
}

bool has_instructions(dnnl::cpu_isa wanted) {
  // Each set has the bits of those that it includes.
  static const auto usable = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (usable & static_cast<unsigned>(wanted)) == static_cast<unsigned>(wanted);
}

bool is_faster_reduced(const Context& context) {
  return context.precision != Precision::f32 && has_instructions(dnnl::cpu_isa::avx512_core_amx);
}

struct Primitive::State {
  State(const Context& device, const dnnl::primitive_desc_base& described)
      : context(device),
        description(described),
        primitive(described.get()),
        threads(device.threads),
        stream(dnnl::threadpool_interop::make_stream(cpu_engine(), &threads)),
        scratchpad_size(described.scratchpad_desc().get_size()) {}

  /// Points the argument of that role at `data`, making its memory object on first use.
  void bind(int role, const void* data, const Layout* given = nullptr) {
    auto found = std::ranges::find(arguments, role, &dnnl_exec_arg_t::arg);
    if (found == arguments.end()) {
      const Layout layout =
          given != nullptr ? *given : description.query_md(dnnl::query::exec_arg_md, role);
      memories.emplace_back(layout, cpu_engine(), nullptr);
      found = arguments.insert(found, {role, memories.back().get()});
    }
    dnnl_memory_set_data_handle(found->memory, const_cast<void*>(data));
  }

  const Context& context;
  dnnl::primitive_desc_base description;
  dnnl::primitive primitive;
  Threadpool threads;
  dnnl::stream stream;
  std::size_t scratchpad_size;
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

Primitive::Primitive(const Context& context, const dnnl::primitive_desc_base& description) {
  const EngineInUse in_use(context);
  state_ = std::make_shared<State>(context, description);
}

void Primitive::run(std::initializer_list<Argument> arguments) const {
  State& state = *state_;
  const EngineInUse in_use(state.context);
  for (const auto& [role, data, layout] : arguments) {
    if (data != nullptr) state.bind(role, data, layout);
  }
  BufferRef scratchpad;
  if (state.scratchpad_size > 0) {
    scratchpad = state.context.memory.allocate(state.scratchpad_size);
    state.bind(DNNL_ARG_SCRATCHPAD, scratchpad->data());
  }
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(state.primitive.get(), state.stream.get(),
                             static_cast<int>(state.arguments.size()), state.arguments.data()),
      "oneDNN could not run a primitive");
}

}  // namespace troupe::kernels::cpu::onednn
