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

#include "graph/ir.hpp"
#include "kernels/cpu/call.hpp"

namespace troupe::cpu {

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
  const Context& context() const { return context_; }

  /// Null for an optional input that is left out.
  const ir::Edge* input(std::size_t index) const { return node_.input(index); }

  /// Hands over a constant input. From then on, calls see only its dtype and shape.
  Tensor absorb(std::size_t index) {
    absorbed_[index] = true;
    return input(index)->constant->load();
  }
  /// The same, for what `make` makes of the tensor, unless another node has made that already.
  template <class T, class Make>
  std::shared_ptr<T> absorb_shared(std::size_t index, const std::string& form, const Make& make) {
    absorbed_[index] = true;
    return derivatives_.get<T>(input(index)->constant, form, make);
  }
  bool is_absorbed(std::size_t index) const { return absorbed_[index]; }

 private:
  const ir::Node& node_;
  const Context& context_;
  Derivatives& derivatives_;
  std::vector<bool> absorbed_;
};

class KernelRegistry {
 public:
  using Builder = std::function<Kernel(Blueprint&)>;

  /// Every CPU kernel.
  static const KernelRegistry& builtin();

  /// Each of these takes the kernel's first stage.
  template <class Op>
  void add(Step step) {
    insert(typeid(Op), std::move(step));
  }
  template <class Op>
  void add_prepared(Kernel kernel) {
    insert(typeid(Op), std::move(kernel));
  }
  template <class Op>
  void add_built(Builder builder) {
    insert(typeid(Op), std::move(builder));
  }

  bool has(const ir::OpDef& def) const { return builders_.contains(def.defaults.type()); }
  Kernel build(const ir::OpDef& def, Blueprint& blueprint) const;

 private:
  void insert(std::type_index op, Step step);
  void insert(std::type_index op, Kernel kernel);
  void insert(std::type_index op, Builder builder);

  std::unordered_map<std::type_index, Builder> builders_;
};

// One for each family.
void add_assembling_kernels(KernelRegistry& registry);
void add_attention_kernels(KernelRegistry& registry);
void add_callback_kernel(KernelRegistry& registry);
void add_convolution_kernels(KernelRegistry& registry);
void add_elementwise_kernels(KernelRegistry& registry);
void add_indexing_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_normalization_kernels(KernelRegistry& registry);
void add_pooling_kernels(KernelRegistry& registry);
void add_recurrent_kernels(KernelRegistry& registry);
void add_reduction_kernels(KernelRegistry& registry);
void add_resize_kernels(KernelRegistry& registry);
void add_sequence_kernels(KernelRegistry& registry);
void add_view_kernels(KernelRegistry& registry);

/// Runs one operator once, for constant folding. Inputs that are left out are null.
std::vector<Tensor> evaluate(const Context& context, const ir::Op& op,
                             const std::vector<Tensor>& inputs, std::size_t output_count);

}  // namespace troupe::cpu
