#pragma once

// cuDNN's graph API. Its header is slow to compile, so only one source file includes it.

#include <mutex>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/cuda/epilogue.hpp"
#include "support/lru_cache.hpp"

namespace troupe::kernels::cuda {

class CudnnPlan;

/// The plans that were used last on one GPU. Making one can take a second, so nodes share them.
class CudnnPlans {
 public:
  /// Null if cuDNN has no engine for the problem.
  using Entry = std::shared_ptr<CudnnPlan>;

  Entry find_or_make(const std::string& problem, FunctionRef<Entry()> make);

 private:
  static constexpr std::size_t most = 512;

  std::mutex mutex_;
  LruCache<std::string, Entry> plans_{most};
};

struct Convolution {
  ir::Geometry geometry;
  bool is_transposed;
  /// Like the epilogue's residual, these have their channels innermost.
  Tensor x;
  Tensor weights;
  Tensor y;
};

/// Each is [batch, head, position, feature] with the features innermost. The mask may be null.
struct Attention {
  float scale;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  Tensor y;
};

/// One problem of one step, whose shapes and strides never change. It keeps its plan for as long as
/// a recording may need it. Each call returns false, and does nothing, if cuDNN declines.
class CudnnOperation {
 public:
  /// Of the activations, it takes Relu, and Clip from 0.
  bool run(const Context& context, const Convolution& convolution, const Epilogue& epilogue);
  /// Writes the gradient of the weights, given that of `y` in its place. It is not transposed.
  bool find_weights(const Context& context, const Convolution& convolution);
  bool run(const Context& context, const Attention& attention);

 private:
  class Problem;

  bool solve(const Context& context, const Problem& problem);

  std::optional<CudnnPlans::Entry> plan_;
};

}  // namespace troupe::kernels::cuda
