#pragma once

#include <mutex>

#include "kernels/cpu/onednn/primitive.hpp"

namespace troupe::kernels::cpu::onednn {

/// Weights in the blocked layout that a primitive reads fastest.
struct Packed {
  Layout layout;
  BufferRef buffer;

  /// Reorders `data`, which lies as `from` says.
  static Packed from(const Context& context, BufferPool& pool, const void* data, const Layout& from,
                     const Layout& to);
};

/// A node's constant weights. They are packed once, for a typical shape, and all frames share them.
class SharedWeights {
 public:
  /// Describes the node's primitive for weights in a layout, or gives an empty description.
  using Describe = FunctionRef<dnnl::primitive_desc(const Layout& weights)>;

  struct Choice {
    dnnl::primitive_desc description;
    std::shared_ptr<const Packed> weights;
  };

  SharedWeights(const Context& context, const Tensor& weights, const Layout& from,
                const Layout& to);

  /// The weights in the layout that the constructor was given.
  const std::shared_ptr<const Packed>& first() const { return first_; }

  /// The primitive for some shape, and the weights for it. If the first packing would force oneDNN
  /// to a slower implementation, they are packed a second way, which lasts while a step uses it.
  Choice choose(const Context& context, Describe describe);

 private:
  std::shared_ptr<const Packed> first_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Packed>> others_;
};

}  // namespace troupe::kernels::cpu::onednn
