// cuBLASLt's matrices are column-major, so it sees each of ours transposed, and computes the
// transposed product from the operands in reverse order.

#include "kernels/cuda/ops/products.hpp"

#include <cublasLt.h>

#include <limits>

#include "graph/ops/math/products.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/libraries.hpp"
#include "kernels/cuda/ops/reductions.hpp"
#include "kernels/cuda/stream.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {
namespace {

using Kind = ops::Activation::Kind;

/// What NVIDIA recommends for Hopper. Only as much as the chosen algorithm needs is allocated.
constexpr std::uint64_t most_workspace = 32 << 20;

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    case DType::float64: return CUDA_R_64F;
    default: refuse_dtype(dtype);
  }
}

cublasComputeType_t compute_type(DType dtype, Precision precision) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::float32 && precision != Precision::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                : CUBLAS_COMPUTE_32F;
}

/// A stack of matrices as cuBLASLt takes it, which is a copy if its strides do not allow that.
class Operand {
 public:
  Operand(const Context& context, const Tensor& stack) : stack_(stack) {
    const auto [count, rows, columns] =
        std::array{stack.shape()[0], stack.shape()[1], stack.shape()[2]};
    std::int64_t step = count == 1 ? 0 : stack.strides()[0];
    const std::int64_t down = rows == 1 ? columns : stack.strides()[1];
    const std::int64_t across = columns == 1 ? 1 : stack.strides()[2];
    std::int64_t leading = down;
    if (step >= 0 && down == 1 && across > 1 && across >= rows) {
      operation = CUBLAS_OP_T;
      leading = across;
    } else if (step < 0 || across != 1 || down < columns) {
      stack_ = duplicate(context, stack);
      step = rows * columns;
      leading = columns;
    }

    const bool is_turned = operation == CUBLAS_OP_T;
    check(cublasLtMatrixLayoutInit(&layout, data_type(stack.dtype()), is_turned ? rows : columns,
                                   is_turned ? columns : rows, leading));
    if (count > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::unsupported, "it has {} matrices, but a GPU takes fewer than 2^31", count);
    }
    if (count > 1) {
      set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(count));
      set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step);
    }
    const auto element = static_cast<std::int64_t>(byte_width(stack.dtype()));
    alignment = common_power_of_two(256, {address_of(stack_), leading * element, step * element});
    identity = {count, rows, columns, leading, step, operation, alignment};
  }

  void* data() const { return data_of(stack_); }

  cublasLtMatrixLayoutOpaque_t layout{};
  std::int32_t operation = CUBLAS_OP_N;
  std::uint32_t alignment = 0;
  /// All that the choice of an algorithm depends on, but for the dtype.
  std::array<std::int64_t, 7> identity{};

 private:
  template <class T>
  void set(cublasLtMatrixLayoutAttribute_t attribute, T value) {
    check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value));
  }

  Tensor stack_;
};

/// cuBLASLt's flag for an activation, or 0.
std::uint32_t flag_of(Kind activation, DType dtype, Precision precision) {
  // Its Gelu is the tanh formula, which is within float16's rounding of the exact one.
  const bool is_lowered = dtypes::halves.contains(dtype) && precision >= Precision::bf16;
  if (activation == Kind::gelu_tanh || (activation == Kind::gelu && is_lowered)) {
    return CUBLASLT_EPILOGUE_GELU;
  }
  return activation == Kind::relu ? CUBLASLT_EPILOGUE_RELU : 0;
}

/// `y = scale * a @ b`, for stacks of matrices.
struct Product {
  /// Takes from `epilogue` the parts that a kernel may be able to apply, which come first.
  Epilogue fusible_part(Epilogue& epilogue, const Shape& shape) const {
    Epilogue part{.residual_scale = epilogue.residual_scale};
    const DType dtype = y.dtype();
    if (dtype == DType::float64) return part;
    if (epilogue.bias) part.bias = contiguous(context, std::exchange(epilogue.bias, {}));
    // The heuristic may pick a kernel that loads 16 bytes of bias at once, wherever that starts.
    if (address_of(part.bias) % 16 != 0) part.bias = duplicate(context, part.bias);
    if (epilogue.residual &&
        (epilogue.residual.shape() != shape || !epilogue.residual.is_contiguous())) {
      return part;
    }
    part.residual = std::exchange(epilogue.residual, {});
    if (flag_of(epilogue.activation.kind, dtype, context.precision) != 0) {
      part.activation = std::exchange(epilogue.activation, {});
    }
    return part;
  }

  std::optional<cublasLtMatmulHeuristicResult_t> advice(const Libraries& libraries,
                                                        cublasLtMatmulDescOpaque_t& description,
                                                        Operand& c, Operand& d) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d.alignment);
    if (dtypes::halves.contains(y.dtype())) {
      // The other schemes round partial sums to the output's dtype.
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(libraries.blas(), &description, &b.layout, &a.layout,
                                       &c.layout, &d.layout, &preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    return found > 0 ? std::optional(best) : std::nullopt;
  }

  /// Returns false, and does nothing, if there is no algorithm.
  bool try_with(Libraries& libraries, const Epilogue& epilogue) {
    const DType dtype = y.dtype();
    cublasLtMatmulDescOpaque_t description{};
    check(cublasLtMatmulDescInit(&description, compute_type(dtype, context.precision),
                                 data_type(widened(dtype))));
    const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      check(cublasLtMatmulDescSetAttribute(&description, attribute,
                                           static_cast<const void*>(&value), sizeof value));
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, b.operation);
    describe(CUBLASLT_MATMUL_DESC_TRANSB, a.operation);
    std::uint32_t flags = flag_of(epilogue.activation.kind, dtype, context.precision);
    if (epilogue.bias) {
      flags |= CUBLASLT_EPILOGUE_BIAS;
      describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, data_of<void>(epilogue.bias));
    }
    if (flags != 0) describe(CUBLASLT_MATMUL_DESC_EPILOGUE, flags);

    Operand d(context, y);
    Operand c(context, epilogue.residual ? reshaped(context, epilogue.residual, y.shape()) : y);
    const std::array identities{a.identity, b.identity, c.identity, d.identity,
                                decltype(a.identity){flags, static_cast<int>(dtype),
                                                     compute_type(dtype, context.precision)}};
    const std::string key(reinterpret_cast<const char*>(identities.data()), sizeof identities);
    BlasAlgorithms& known = libraries.blas_algorithms();
    if (known.find(key) == nullptr) known.add(key, advice(libraries, description, c, d));
    const std::optional<cublasLtMatmulHeuristicResult_t> best = *known.find(key);
    if (!best) return false;

    const BufferRef workspace =
        best->workspaceSize > 0 ? context.offload->allocate(best->workspaceSize) : BufferRef();
    const float residual_scale = epilogue.residual ? epilogue.residual_scale : 0;
    dispatch(FloatTypes{}, widened(dtype), [&]<class T>() {
      const T alpha = scale;
      const T beta = residual_scale;
      check(cublasLtMatmul(libraries.blas(), &description, &alpha, b.data(), &b.layout, a.data(),
                           &a.layout, &beta, c.data(), &c.layout, d.data(), &d.layout, &best->algo,
                           workspace ? workspace->data() : nullptr, best->workspaceSize,
                           libraries.stream()));
    });
    return true;
  }

  const Context& context;
  Operand a;
  Operand b;
  Tensor y;
  float scale;
};

Product product_of(const Context& context, const Tensor& a, const Tensor& b, const Tensor& y,
                   float scale) {
  const std::int64_t depth = a.shape().back();
  const Tensor left = a.rank() == 1 ? reshaped(context, a, {1, depth}) : a;
  const Tensor right = b.rank() == 1 ? reshaped(context, b, {depth, 1}) : b;
  const std::int64_t columns = right.shape().back();
  if (right.size() == depth * columns) {
    // One matrix on the right takes all the rows at once.
    const std::int64_t rows = left.size() / depth;
    return {context,
            {context, reshaped(context, left, {1, rows, depth})},
            {context, reshaped(context, right, {1, depth, columns})},
            reshaped(context, y, {1, rows, columns}),
            scale};
  }
  const Shape whole = ir::matmul_shape(left.shape(), right.shape());
  const Shape batch = whole.slice(0, whole.rank() - 2);
  const auto stack = [&](const Tensor& matrices) {
    const Shape matrix = matrices.shape().slice(matrices.rank() - 2);
    return reshaped(context, broadcast_to(matrices, batch.concat(matrix)),
                    Shape{batch.element_count()}.concat(matrix));
  };
  return {context,
          {context, stack(left)},
          {context, stack(right)},
          stack(reshaped(context, y, whole)),
          scale};
}

}  // namespace

Tensor multiply(const Context& context, const Tensor& a, const Tensor& b, Epilogue epilogue,
                float scale) {
  const Tensor y = context.allocate(a.dtype(), ir::matmul_shape(a.shape(), b.shape()));
  if (y.size() == 0 || a.size() == 0) {
    clear(context, y);
    return epilogue.apply(context, y);
  }
  Product product = product_of(context, a, b, y, scale);
  Stream::of(context).call([&](Libraries& libraries) {
    Epilogue rest = epilogue;
    const Epilogue fused = product.fusible_part(rest, y.shape());
    if (product.try_with(libraries, fused)) {
      epilogue = rest;
    } else if (fused.is_empty() || !product.try_with(libraries, {})) {
      fail(ErrorCode::unsupported, "cuBLASLt cannot multiply {} by {}", Type::of(a), Type::of(b));
    }
  });
  return epilogue.apply(context, y);
}

Tensor flipped(const Tensor& matrices) {
  return transposed(matrices, AxesLast(matrices.rank() - 2, matrices.rank()).there);
}

}  // namespace troupe::kernels::cuda
