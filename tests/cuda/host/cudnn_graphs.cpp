// Runs cuDNN's operation graphs, as its front end writes them for convolutions and attention.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/cuda/host/arrays.hpp"
#include "tests/cuda/host/descriptor.hpp"
#include "tests/cuda/host/device.hpp"
#include "tests/cuda/host/elements.hpp"

namespace troupe::test::host {
namespace {

using Name = Descriptor::Name;
constexpr float lowest = -std::numeric_limits<float>::infinity();

std::int64_t uid_of(const Descriptor& tensor) { return tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
Dims dims_of(const Descriptor& tensor) { return tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS); }

ElementType element_of(const Descriptor& tensor) {
  switch (tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)) {
    case CUDNN_DATA_FLOAT: return {CUDA_R_32F};
    case CUDNN_DATA_HALF: return {CUDA_R_16F};
    case CUDNN_DATA_BFLOAT16: return {CUDA_R_16BF};
    case CUDNN_DATA_INT32: return {CUDA_R_32I};
    default: violation("cuDNN was given a type that the stand-in lacks");
  }
}

float add(float a, float b) { return a + b; }
float subtract(float a, float b) { return a - b; }
float times(float a, float b) { return a * b; }
float divide(float a, float b) { return a / b; }
float larger(float a, float b) { return std::max(a, b); }
float exponential(float a, float /*b*/) { return std::exp(a); }

Binary function_of(cudnnPointwiseMode_t mode) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return add;
    case CUDNN_POINTWISE_SUB: return subtract;
    case CUDNN_POINTWISE_MUL: return times;
    case CUDNN_POINTWISE_DIV: return divide;
    case CUDNN_POINTWISE_EXP: return exponential;
    case CUDNN_POINTWISE_RELU_FWD: return [](float a, float /*b*/) { return a < 0 ? 0 : a; };
    case CUDNN_POINTWISE_CMP_LT: return [](float a, float b) { return a < b ? 1.0F : 0; };
    case CUDNN_POINTWISE_LOGICAL_AND:
      return [](float a, float b) { return a != 0 && b != 0 ? 1.0F : 0; };
    default: violation("cuDNN was given a pointwise operation that the stand-in lacks");
  }
}

/// One execution.
class Interpreter {
 public:
  Interpreter(const Descriptor& graph, const Descriptor& pack)
      : operations_(graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).children) {
    const std::vector<void*> addresses = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (std::size_t index = 0;
         const std::int64_t uid : pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
      addresses_[uid] = addresses[index++];
    for (const Descriptor::Ptr& operation : operations_) {
      for (const auto& [name, attribute] : operation->attributes) {
        for (const Descriptor::Ptr& child : attribute.children) take_in(*child);
      }
    }
  }

  void run() && {
    for (const Descriptor::Ptr& operation : operations_) {
      const Descriptor& output = *output_of(*operation);
      if (output.is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) continue;
      const float* next = value_of(output).values.data();
      const ElementType element = element_of(output);
      void* const data = addresses_.at(uid_of(output));
      for_each_offset(dims_of(output), output.list(CUDNN_ATTR_TENSOR_STRIDES),
                      [&](std::int64_t offset) { element.write(data, offset, *next++); });
    }
  }

 private:
  /// A scalar on the host is read at once, and any other tensor must be on the device.
  void take_in(const Descriptor& tensor) {
    if (tensor.type != CUDNN_BACKEND_TENSOR_DESCRIPTOR ||
        tensor.is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
      return;
    if (tensor.is_set(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
      return void(values_.emplace(uid_of(tensor), load(tensor)));
    const Dims dims = dims_of(tensor);
    const std::int64_t span = std::transform_reduce(
        dims.begin(), dims.end(), tensor.list(CUDNN_ATTR_TENSOR_STRIDES).begin(), std::int64_t{1},
        std::plus<>(),
        [](std::int64_t length, std::int64_t stride) { return (length - 1) * stride; });
    const void* const data = addresses_.at(uid_of(tensor));
    demand_reachable(data, span * element_of(tensor).bytes(), "one of cuDNN's tensors");
    demand(
        reinterpret_cast<std::intptr_t>(data) % tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
        "a tensor is less aligned than cuDNN was told");
  }

  Array load(const Descriptor& tensor) const {
    Array array(dims_of(tensor));
    float* next = array.values.data();
    const ElementType element = element_of(tensor);
    const void* const data = addresses_.at(uid_of(tensor));
    for_each_offset(array.dims, tensor.list(CUDNN_ATTR_TENSOR_STRIDES), [&](std::int64_t offset) {
      *next++ = static_cast<float>(element.read(data, offset));
    });
    return array;
  }

  const Array& value_of(const Descriptor& tensor) {
    const std::int64_t uid = uid_of(tensor);
    if (values_.contains(uid)) return values_.at(uid);
    const auto writer = std::ranges::find(
        operations_, uid, [](const Descriptor::Ptr& each) { return uid_of(*output_of(*each)); });
    return values_.emplace(uid, writer != operations_.end() ? compute(**writer) : load(tensor))
        .first->second;
  }

  Array compute(const Descriptor& operation) {
    using enum Correlation::Unknown;
    const auto input = [&](Name name) -> const Array& { return value_of(operation.child(name)); };
    const Array zeros(dims_of(*output_of(operation)));
    const auto correlate = [&](Name name, Correlation::Unknown unknown, const Array& images,
                               const Array& filters, const Array& results) {
      const Descriptor& window = operation.child(name);
      demand(window.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                 CUDNN_CROSS_CORRELATION,
             "a convolution flips its filters");
      return Correlation{images,
                         filters,
                         results,
                         window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                         window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                         window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS)}
          .solve(unknown);
    };
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return correlate(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, y,
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W), zeros);
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return correlate(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, x, zeros,
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W),
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY));
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return correlate(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, weights,
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X), zeros,
                         input(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY));
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return matmul(input(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                      input(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: {
        const bool adds = operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                              .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) ==
                          CUDNN_REDUCE_TENSOR_ADD;
        return reduced(input(CUDNN_ATTR_OPERATION_REDUCTION_XDESC), zeros.dims, adds ? 0 : lowest,
                       adds ? add : larger);
      }
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(operation, zeros.dims);
      default: return attention(operation);
    }
  }

  Array pointwise(const Descriptor& operation, const Dims& dims) {
    const Descriptor& how = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = how.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
      return positions(dims, how.value(CUDNN_ATTR_POINTWISE_AXIS));
    const Array& x = value_of(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const Array& b = operation.has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                         ? value_of(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC))
                         : x;
    if (mode != CUDNN_POINTWISE_BINARY_SELECT) return zipped(x, b, dims, function_of(mode));
    return selected(value_of(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_TDESC)),
                    x.broadcast(dims), b);
  }

  static Array selected(const Array& truths, Array then, const Array& otherwise) {
    const Array keeps = truths.broadcast(then.dims);
    const Array others = otherwise.broadcast(then.dims);
    for (std::size_t at = 0; at < then.values.size(); ++at) {
      if (keeps.values[at] == 0) then.values[at] = others.values[at];
    }
    return then;
  }

  Array attention(const Descriptor& operation) {
    const auto input = [&](Name name) -> const Array& { return value_of(operation.child(name)); };
    Array scores = matmul(input(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                          input(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC).transposed({0, 1, 3, 2}));
    const Dims dims = scores.dims;
    if (operation.has(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC))
      scores = zipped(scores, input(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC), dims, times);
    if (operation.has(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC)) {
      scores =
          selected(zipped(positions(dims, 3), input(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC),
                          dims, function_of(CUDNN_POINTWISE_CMP_LT)),
                   scores, Array({1}, lowest));
    }
    const Dims rows{dims[0], dims[1], dims[2], 1};
    scores = zipped(scores, reduced(scores, rows, lowest, larger), dims, subtract);
    scores = zipped(scores, scores, dims, exponential);
    return matmul(zipped(scores, reduced(scores, rows, 0, add), dims, divide),
                  input(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC));
  }

  std::vector<Descriptor::Ptr> operations_;
  std::map<std::int64_t, void*> addresses_;
  std::map<std::int64_t, Array> values_;
};

}  // namespace

const Descriptor::Ptr& output_of(const Descriptor& operation) {
  for (const Name name :
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_MATMUL_CDESC,
        CUDNN_ATTR_OPERATION_REDUCTION_YDESC, CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC}) {
    if (operation.has(name)) return operation.attributes.at(name).children.front();
  }
  violation("cuDNN was given an operation that the stand-in lacks");
}

std::function<void()> interpret(const Descriptor& graph, const Descriptor& variant_pack) {
  return [interpreter = Interpreter(graph, variant_pack)] {
    if (!is_dry()) Interpreter(interpreter).run();
  };
}

}  // namespace troupe::test::host
