// cuBLASLt's product, as its manual defines it. The descriptors are the real library's.

#include <cublasLt.h>

#include <cmath>
#include <numeric>

#include "tests/cuda/host/device.hpp"
#include "tests/cuda/host/elements.hpp"

namespace troupe::test::host {
namespace {

/// `getter` names one of cuBLASLt's functions that read an attribute.
template <class T, class Descriptor, class Attribute>
T blas_attribute(const char* getter, Descriptor descriptor, Attribute attribute) {
  using Getter = cublasStatus_t(Descriptor, Attribute, void*, std::size_t, std::size_t*);
  T value{};
  std::size_t written = 0;
  demand(reinterpret_cast<Getter*>(real_function("libcublasLt.so.13", getter))(
             descriptor, attribute, static_cast<void*>(&value), sizeof value, &written) ==
             CUBLAS_STATUS_SUCCESS,
         "one of cuBLASLt's descriptors cannot be read");
  return value;
}

template <class T>
T setting(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t name) {
  return blas_attribute<T>("cublasLtMatmulDescGetAttribute", product, name);
}

/// A stack of column-major matrices, after any transposition.
class Matrices {
 public:
  Matrices(cublasLtMatrixLayout_t layout, const void* data, bool is_transposed = false)
      : data_(const_cast<void*>(data)) {
    const auto get = [&]<class T>(T& value, cublasLtMatrixLayoutAttribute_t name) {
      value = blas_attribute<T>("cublasLtMatrixLayoutGetAttribute", layout, name);
    };
    get(element.type, CUBLASLT_MATRIX_LAYOUT_TYPE);
    get(rows, CUBLASLT_MATRIX_LAYOUT_ROWS);
    get(columns, CUBLASLT_MATRIX_LAYOUT_COLS);
    get(count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    get(across_, CUBLASLT_MATRIX_LAYOUT_LD);
    get(step_, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    demand(rows > 0 && columns > 0 && across_ >= rows, "a matrix is empty, or its columns overlap");
    if (!is_transposed) return;
    std::swap(rows, columns);
    std::swap(down_, across_);
  }

  void check(std::uint32_t alignment) const {
    demand_reachable(data_, (offset(count - 1, rows - 1, columns - 1) + 1) * element.bytes(),
                     "a matrix");
    demand(reinterpret_cast<std::uintptr_t>(data_) % alignment == 0,
           "a matrix is less aligned than cuBLASLt's heuristic was told");
  }
  double at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return element.read(data_, offset(matrix, row, column));
  }
  void set(std::int64_t matrix, std::int64_t row, std::int64_t column, double value) const {
    element.write(data_, offset(matrix, row, column), value);
  }

  ElementType element{};
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int32_t count = 0;

 private:
  std::int64_t offset(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return matrix * step_ + row * down_ + column * across_;
  }

  void* data_;
  std::int64_t down_ = 1;
  std::int64_t across_ = 0;
  std::int64_t step_ = 0;
};

struct BlasProduct {
  void operator()() const {
    const std::array operands{&a, &b, &c, &d};
    for (std::size_t index = 0; index < operands.size(); ++index)
      operands[index]->check(algorithm.data[index]);
    if (bias != nullptr) demand_reachable(bias, d.rows * d.element.bytes(), "a bias");
    for (std::int64_t matrix = 0; matrix < d.count && !is_dry(); ++matrix) multiply(matrix);
  }

  void multiply(std::int64_t matrix) const {
    const std::int64_t depth = a.columns;
    std::vector<double> left(depth);
    std::vector<double> right(d.columns * depth);
    for (std::int64_t at = 0; at < std::ssize(right); ++at)
      right[at] = b.at(matrix, at % depth, at / depth);
    for (std::int64_t row = 0; row < d.rows; ++row) {
      for (std::int64_t at = 0; at < depth; ++at) left[at] = a.at(matrix, row, at);
      for (std::int64_t column = 0; column < d.columns; ++column) {
        double y =
            alpha * std::transform_reduce(left.begin(), left.end(), &right[column * depth], 0.0);
        if (beta != 0) y += beta * c.at(matrix, row, column);
        d.set(matrix, row, column, finished(y, row));
      }
    }
  }

  double finished(double y, std::int64_t row) const {
    if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) y += d.element.read(bias, row);
    if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return y < 0 ? 0 : y;
    if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return y;
    return y / 2 * (1 + std::tanh(0.7978845608028654 * (y + 0.044715 * y * y * y)));
  }

  Matrices a;
  Matrices b;
  Matrices c;
  Matrices d;
  double alpha;
  double beta;
  std::uint32_t epilogue;
  const void* bias;
  /// Its first words are the alignments that it was chosen for.
  cublasLtMatmulAlgo_t algorithm;
};

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return *lightHandle = nullptr, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* heuristicResultsArray, int* returnAlgoCount) {
  tally("host calls");
  tally("heuristics");
  *heuristicResultsArray = {};
  std::uint64_t* word = heuristicResultsArray->algo.data;
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    *word++ =
        blas_attribute<std::uint32_t>("cublasLtMatmulPreferenceGetAttribute", preference, name);
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* /*workspace*/, std::size_t /*bytes*/, cudaStream_t stream) {
  const ElementType scale{setting<cudaDataType>(computeDesc, CUBLASLT_MATMUL_DESC_SCALE_TYPE)};
  const BlasProduct product{
      {Adesc, A, setting<std::int32_t>(computeDesc, CUBLASLT_MATMUL_DESC_TRANSA) != CUBLAS_OP_N},
      {Bdesc, B, setting<std::int32_t>(computeDesc, CUBLASLT_MATMUL_DESC_TRANSB) != CUBLAS_OP_N},
      {Cdesc, C},
      {Ddesc, D},
      scale.read(alpha, 0),
      scale.read(beta, 0),
      setting<std::uint32_t>(computeDesc, CUBLASLT_MATMUL_DESC_EPILOGUE),
      setting<const void*>(computeDesc, CUBLASLT_MATMUL_DESC_BIAS_POINTER),
      *algo};
  const Matrices& d = product.d;
  demand(product.a.rows == d.rows && product.b.columns == d.columns &&
             product.a.columns == product.b.rows && product.c.rows == d.rows &&
             product.c.columns == d.columns,
         "the sizes of a product's matrices do not fit");
  for (const Matrices& each : {product.a, product.b, product.c})
    demand(each.count == d.count && each.element.type == d.element.type,
           "a product's stacks differ in length or type");
  Stream::of(stream).submit("kernel launches", product);
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace troupe::test::host
