#pragma once

// A kernel works in three stages, so that each cost is paid as seldom as it can be:
//   build    once for a model     packs weights
//   prepare  when shapes change   plans loops and makes primitives
//   step     for every request    computes
// A simple kernel has only the last.

#include <functional>
#include <map>
#include <typeindex>
#include <unordered_map>

#include "graph/ir/ir.hpp"
#include "graph/ir/target.hpp"
#include "kernels/call.hpp"
#include "kernels/weight_arena.hpp"

namespace troupe::kernels {

/// What has been made from a model's constants, so that nodes which read the same one share it.
class Derivatives {
 public:
  /// `form` tells apart the things that are made from one constant. It names a single type.
  template <class T, class Make>
  std::shared_ptr<T> get(const ir::ConstantPtr& constant, const std::string& form,
                         const Make& make) {
    std::shared_ptr<void>& known = made_[constant][form];
    if (!known) known = make(constant->load());
    return std::static_pointer_cast<T>(known);
  }

  WeightArena arena;

 private:
  std::map<std::weak_ptr<const ir::Constant>, std::map<std::string, std::shared_ptr<void>>,
           std::owner_less<>>
      made_;
};

/// What a kernel is built from.
class Blueprint {
 public:
  Blueprint(const ir::Node& node, const Context& context, Derivatives& derivatives)
      : node_(node), context_(context), derivatives_(derivatives), absorbed_(node.inputs.size()) {}

  template <class T>
  const T& op() const {
    return node_.op.as<T>();
  }
  const ir::Node& node() const { return node_; }
  const Context& context() const { return context_; }
  WeightArena& arena() const { return derivatives_.arena; }

  /// Null for an optional input that is left out.
  const ir::Edge* input(std::size_t index) const { return node_.input(index); }

  /// The shape of an input that is constant, float32 and not empty, as weights must be to be
  /// packed. Null for any other.
  const Shape* packable_shape(std::size_t index) const;

  /// Hands over a constant input. From then on, calls see only its dtype and shape.
  Tensor absorb(std::size_t index) {
    absorbed_[index] = true;
    return input(index)->constant->load();
  }
  /// The same, for what `make` makes of the tensor, unless another node has made that already.
  template <class T, class Make>
  std::shared_ptr<T> absorb_shared(std::size_t index, const std::string& form, const Make& make) {
    return absorb_through<T>(index, input(index)->constant, form, make);
  }
  /// The same, but `make` gets a constant that the input is derived from.
  template <class T, class Make>
  std::shared_ptr<T> absorb_through(std::size_t index, const ir::ConstantPtr& source,
                                    const std::string& form, const Make& make) {
    absorbed_[index] = true;
    return derivatives_.get<T>(source, form, make);
  }
  bool is_absorbed(std::size_t index) const { return absorbed_[index]; }

  /// Set by a kernel whose calls can be computed together.
  std::optional<JointKernel> joint;

  /// As `NodeInfo::algorithm`.
  const std::string& algorithm() const { return algorithm_; }
  void set_algorithm(std::string text) { algorithm_ = std::move(text); }

 private:
  const ir::Node& node_;
  const Context& context_;
  Derivatives& derivatives_;
  std::vector<bool> absorbed_;
  std::string algorithm_;
};

/// The kernels of one kind of device, by operator and engine.
class KernelRegistry final : public ir::Target {
 public:
  using Builder = std::function<Kernel(Blueprint&)>;
  using Condition = std::function<bool(const ir::Node&)>;

  class Entry {
   public:
    explicit Entry(Builder builder) : builder_(std::move(builder)) {}

    /// Leaves other nodes to the next engine, or to the CPU. Dimensions may be dynamic here, and
    /// ranks unknown.
    Entry& only_if(Condition supports) { return supports_ = std::move(supports), *this; }
    /// It matters only on an accelerator.
    Entry& halves(ir::Halves policy) { return halves_ = policy, *this; }

   private:
    friend class KernelRegistry;

    Builder builder_;
    Condition supports_;
    ir::Halves halves_ = ir::Halves::follow;
  };

  /// Each family adds its own kernels, which are of the engine `own` unless they name another.
  explicit KernelRegistry(Engine own,
                          std::initializer_list<void (*)(KernelRegistry&)> families = {})
      : own_(own) {
    for (const auto add_family : families) add_family(*this);
  }

  /// Each of these takes the kernel's first stage, and replaces any that the engine had.
  template <class Op>
  Entry& add(Step step, Engine engine = Engine::any) {
    return insert(typeid(Op), std::move(step), engine);
  }
  template <class Op>
  Entry& add_prepared(Kernel kernel, Engine engine = Engine::any) {
    return insert(typeid(Op), std::move(kernel), engine);
  }
  template <class Op>
  Entry& add_built(Builder builder, Engine engine = Engine::any) {
    return insert(typeid(Op), std::move(builder), engine);
  }
  Entry& insert(std::type_index op, Step step, Engine engine = Engine::any);
  Entry& insert(std::type_index op, Kernel kernel, Engine engine = Engine::any);
  Entry& insert(std::type_index op, Builder builder, Engine engine = Engine::any);

  /// Those that have a kernel for the operator, in order of preference.
  std::vector<Engine> engines(const ir::OpDef& def) const;
  bool has(const ir::OpDef& def) const { return entries_.contains(def.defaults.type()); }
  bool supports(const ir::Node& node) const override {
    return choose(node, Engine::any) != nullptr;
  }
  ir::Halves halves(const ir::OpDef& def) const override;
  /// Throws `unsupported` if the engine has no kernel for the blueprint's node.
  Kernel build(Blueprint& blueprint, Engine engine) const;

 private:
  const Entry* choose(const ir::Node& node, Engine engine) const;

  Engine own_;
  std::unordered_map<std::type_index, std::map<Engine, Entry>> entries_;
};

[[noreturn]] void refuse_engine(Engine asked, std::span<const Engine> usable);

// These kernels only make views and copies, so they serve every device.
void add_assembling_kernels(KernelRegistry& registry);
void add_view_kernels(KernelRegistry& registry);

}  // namespace troupe::kernels
