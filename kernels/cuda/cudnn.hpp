#pragma once

// cuDNN's graph API. Its header is slow to compile, so only one source file includes it.

#include <mutex>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/cuda/epilogue.hpp"
#include "support/lru_cache.hpp"

namespace troupe::kernels::cuda {

/// What is known of one problem: its plan, or why it has none.
class CudnnPlan;

/// The problems that were met last on one GPU. Making a plan can take a second, so nodes share
/// them.
class CudnnPlans {
 public:
  /// It is not made yet if the problem is new. Only those who need it wait while it is.
  std::shared_ptr<CudnnPlan> find(const std::string& problem);

 private:
  static constexpr std::size_t most = 512;

  std::mutex mutex_;
  LruCache<std::string, std::shared_ptr<CudnnPlan>> plans_{most};
};

struct Convolution {
  ir::Geometry geometry;
  bool is_transposed;
  /// Like the epilogue's residual, these have their channels innermost.
  Tensor x;
  Tensor weights;
  Tensor y;
};

/// Each is [batch, head, position, feature] with the features innermost. The mask may be null,
/// and may have a dimension of 1 on any axis but the last.
struct Attention {
  float scale;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  /// Null, or int32 [batch, 1, 1, 1]: how many of the positions are not padding.
  Tensor query_lengths;
  Tensor key_lengths;
  Tensor y;
};

/// One problem of one step, whose shapes and strides never change. It keeps its plan for as long as
/// a recording may need it. Each call returns false, and does nothing, if cuDNN declines.
class CudnnOperation {
 public:
  /// Of the activations it takes Relu. It declines an epilogue that would cost the tensor cores.
  bool run(const Context& context, const Convolution& convolution, const Epilogue& epilogue);
  /// Writes the gradient of the weights, given that of `y` in its place. It is not transposed.
  bool find_weights(const Context& context, const Convolution& convolution);
  bool run(const Context& context, const Attention& attention);

 private:
  class Problem;

  bool solve(const Context& context, const Problem& problem);

  std::shared_ptr<CudnnPlan> plan_;
};

}  // namespace troupe::kernels::cuda
