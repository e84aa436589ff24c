#include "kernels/cuda/cudnn.hpp"

#include <cudnn_frontend.h>

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/cuda/libraries.hpp"
#include "kernels/cuda/stream.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {

namespace front = cudnn_frontend;

class CudnnPlan {
 public:
  static constexpr int most_attempts = 3;

  /// It is held while the plan is made, and while it is run, since not every engine allows two
  /// threads at once.
  std::mutex mutex;
  /// Null until an attempt has succeeded.
  std::unique_ptr<front::graph::Graph> graph;
  int attempts_left = most_attempts;
};

namespace {

using Kind = ops::Activation::Kind;
using Node = std::shared_ptr<front::graph::Tensor_attributes>;
using Nodes = std::vector<Node>;
using Dims = std::vector<std::int64_t>;

constexpr std::int64_t most_workspace = 256 << 20;

Dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

front::DataType_t data_type(DType dtype) {
  if (dtype == DType::int32) return front::DataType_t::INT32;
  if (dtype == DType::float32) return front::DataType_t::FLOAT;
  return dtype == DType::float16 ? front::DataType_t::HALF : front::DataType_t::BFLOAT16;
}

/// cuDNN needs two spatial axes at least, and tells a layout by the strides of every axis.
Tensor as_image(const Tensor& tensor) {
  if (!tensor) return tensor;
  const Shape& given = tensor.shape();
  const Shape shape = given.rank() == 3 ? Shape{given[0], given[1], 1, given[2]} : given;
  return view(tensor, shape, channels_last(shape));
}

template <class Attributes>
Attributes window_of(const ir::Geometry& geometry) {
  const auto spatial = [](const Shape& values, std::int64_t filler) {
    return dims_of(values.rank() == 1 ? Shape{filler, values[0]} : values);
  };
  return Attributes()
      .set_pre_padding(spatial(geometry.pad_before, 0))
      .set_post_padding(spatial(geometry.pad_after, 0))
      .set_stride(spatial(geometry.strides, 1))
      .set_dilation(spatial(geometry.dilations, 1));
}

/// In the order in which cuDNN's precompiled engines expect it.
Node add_epilogue(front::graph::Graph& graph, Node y, const Node& bias, const Node& residual,
                  const ops::Activation& activation) {
  const auto mode = [](front::PointwiseMode_t of) {
    return front::graph::Pointwise_attributes().set_mode(of);
  };
  for (const Node& term : {residual, bias}) {
    if (term) y = graph.pointwise(y, term, mode(front::PointwiseMode_t::ADD));
  }
  return activation.kind == Kind::relu ? graph.pointwise(y, mode(front::PointwiseMode_t::RELU_FWD))
                                       : y;
}

}  // namespace

class CudnnOperation::Problem {
 public:
  /// All that matters besides the tensors.
  std::string settings;
  /// Some may be null. Each one's uid is its index plus 1, and the output's comes after them.
  std::vector<Tensor> inputs;
  Tensor output;
  FunctionRef<Node(front::graph::Graph&, const Nodes&)> describe;
  /// Whether the caller can do as well with another problem, if this one has no fast engine.
  bool is_optional = false;

  std::string key(Precision precision) const {
    const auto show = [](const Tensor& tensor) {
      return tensor ? fmt::format("{} {}", Type::of(tensor), tensor.strides()) : "";
    };
    return fmt::format("{}; {}; {}; {}", settings, static_cast<int>(precision),
                       comma_separated(inputs, show), show(output));
  }

  /// One attempt. If it fails in a way that may pass, the next call makes another.
  void try_to_plan(const Context& context, cudnnHandle_t handle, CudnnPlan& plan) const {
    auto graph = std::make_unique<front::graph::Graph>();
    front::error_t status = find_engines(*graph, handle, context.precision);
    using enum front::error_code_t;
    const bool has_none = status.is_bad() && status.get_code() != CUDA_API_FAILED &&
                          status.get_code() != CUDNN_BACKEND_API_FAILED;
    if (status.is_good()) status = graph->build_plans();
    plan.attempts_left = has_none ? 0 : plan.attempts_left - 1;
    if (status.is_good()) {
      plan.graph = std::move(graph);
    } else if (!has_none || !is_optional) {
      context.offload->note_slow_path(fmt::format("cuDNN has no plan for {}: {}",
                                                  key(context.precision), status.get_message()));
    }
  }

  void run(const Context& context, cudnnHandle_t handle, front::graph::Graph& graph) const {
    std::vector<Tensor> tensors = inputs;
    tensors.push_back(output);
    std::unordered_map<std::int64_t, void*> addresses;
    for (std::int64_t uid = 0; Tensor& tensor : tensors) {
      ++uid;
      if (!tensor) continue;
      if (address_of(tensor) % 16 != 0) tensor = aligned_copy(context, tensor);
      addresses[uid] = data_of(tensor);
    }
    const std::int64_t bytes = graph.get_workspace_size();
    const BufferRef workspace = bytes > 0 ? context.offload->allocate(bytes) : BufferRef();
    if (auto status = graph.execute(handle, addresses, workspace ? workspace->data() : nullptr);
        status.is_bad()) {
      fail(ErrorCode::internal, "cuDNN failed: {}", status.get_message());
    }
  }

 private:
  front::error_t find_engines(front::graph::Graph& graph, cudnnHandle_t handle,
                              Precision precision) const {
    graph.set_io_data_type(data_type(output.dtype()))
        .set_intermediate_data_type(front::DataType_t::FLOAT)
        .set_compute_data_type(front::DataType_t::FLOAT);
    Nodes nodes;
    const auto lay_out = [&](front::graph::Tensor_attributes& node, const Tensor& like) -> auto& {
      return node.set_dim(dims_of(like.shape()))
          .set_stride(dims_of(like.strides()))
          .set_data_type(data_type(like.dtype()))
          .set_uid(std::ssize(nodes) + 1);
    };
    for (const Tensor& input : inputs) {
      front::graph::Tensor_attributes node;
      nodes.push_back(input ? graph.tensor(lay_out(node, input)) : nullptr);
    }
    lay_out(*describe(graph, nodes), output).set_output(true);

    front::error_t status = graph.validate();
    if (status.is_good()) status = graph.build_operation_graph(handle);
    if (status.is_good())
      status = graph.create_execution_plans({front::HeurMode_t::A, front::HeurMode_t::FALLBACK});
    if (status.is_bad()) return status;
    using enum front::NumericalNote_t;
    graph.deselect_workspace_greater_than(most_workspace)
        .deselect_numeric_notes({DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION});
    if (output.dtype() == DType::float32 && precision == Precision::f32) {
      graph.deselect_numeric_notes({TENSOR_CORE});  // They would round the inputs to tf32.
    } else if (is_optional) {
      graph.select_numeric_notes({TENSOR_CORE});
    }
    return graph.check_support();
  }

  /// With the same strides, which are not negative, and any gaps that they leave.
  static Tensor aligned_copy(const Context& context, const Tensor& tensor) {
    std::int64_t span = 1;
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      span += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    }
    return view(duplicate(context, view(tensor, {span}, {1})), tensor.shape(), tensor.strides());
  }
};

std::shared_ptr<CudnnPlan> CudnnPlans::find(const std::string& problem) {
  // What is forgotten is destroyed outside the lock.
  decltype(plans_)::Entries forgotten;
  const std::scoped_lock lock(mutex_);
  if (plans_.find(problem) == nullptr)
    forgotten = plans_.add(problem, std::make_shared<CudnnPlan>());
  return *plans_.find(problem);
}

bool CudnnOperation::solve(const Context& context, const Problem& problem) {
  if (problem.output.dtype() == DType::float64) return false;
  bool is_solved = false;
  Stream::of(context).call([&](Libraries& libraries) {
    if (!plan_) plan_ = libraries.cudnn_plans().find(problem.key(context.precision));
    const std::scoped_lock lock(plan_->mutex);
    if (!plan_->graph && plan_->attempts_left > 0)
      problem.try_to_plan(context, libraries.cudnn(), *plan_);
    is_solved = plan_->graph != nullptr;
    if (is_solved) problem.run(context, libraries.cudnn(), *plan_->graph);
  });
  return is_solved;
}

bool CudnnOperation::run(const Context& context, const Convolution& convolution,
                         const Epilogue& epilogue) {
  const ir::Geometry& geometry = convolution.geometry;
  const ops::Activation& activation = epilogue.activation;
  const auto describe = [&](front::graph::Graph& graph, const Nodes& nodes) {
    // cuDNN works the groups out from the shapes.
    const Node y = convolution.is_transposed
                       ? graph.conv_dgrad(nodes[0], nodes[1],
                                          window_of<front::graph::Conv_dgrad_attributes>(geometry))
                       : graph.conv_fprop(nodes[0], nodes[1],
                                          window_of<front::graph::Conv_fprop_attributes>(geometry));
    return add_epilogue(graph, y, nodes[2], nodes[3], activation);
  };
  return solve(context, {fmt::format("convolution {} {} {} {} {} {}", convolution.is_transposed,
                                     geometry.pad_before, geometry.pad_after, geometry.strides,
                                     geometry.dilations, static_cast<int>(activation.kind)),
                         {as_image(convolution.x), as_image(convolution.weights),
                          as_image(epilogue.bias), as_image(epilogue.residual)},
                         as_image(convolution.y),
                         describe,
                         !epilogue.is_empty()});
}

bool CudnnOperation::find_weights(const Context& context, const Convolution& convolution) {
  const ir::Geometry& geometry = convolution.geometry;
  const auto describe = [&](front::graph::Graph& graph, const Nodes& nodes) {
    return graph.conv_wgrad(nodes[0], nodes[1],
                            window_of<front::graph::Conv_wgrad_attributes>(geometry));
  };
  return solve(context, {fmt::format("weights {} {} {} {}", geometry.pad_before, geometry.pad_after,
                                     geometry.strides, geometry.dilations),
                         {as_image(convolution.y), as_image(convolution.x)},
                         as_image(convolution.weights),
                         describe});
}

bool CudnnOperation::run(const Context& context, const Attention& attention) {
  const auto describe = [&](front::graph::Graph& graph, const Nodes& nodes) {
    auto options =
        front::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(attention.scale);
    if (nodes[3]) options.set_bias(nodes[3]);
    if (nodes[4]) options.set_padding_mask(true).set_seq_len_q(nodes[4]).set_seq_len_kv(nodes[5]);
    return graph.sdpa(nodes[0], nodes[1], nodes[2], options)[0];
  };
  return solve(context, {fmt::format("attention {}", attention.scale),
                         {attention.query, attention.key, attention.value, attention.mask,
                          attention.query_lengths, attention.key_lengths},
                         attention.y,
                         describe});
}

}  // namespace troupe::kernels::cuda
