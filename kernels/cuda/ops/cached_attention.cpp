#include <cmath>

#include "graph/ir/attention_ops.hpp"
#include "kernels/cache_positions.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/ops/attend.hpp"
#include "kernels/cuda/registry.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {
namespace {

using Cached = ops::CachedAttention;
using device::AttentionArguments;

static_assert(sizeof(AttentionArguments::Layout) ==
              GrownCaches::layout_size(0) * sizeof(std::int64_t));

class CachedCall {
 public:
  explicit CachedCall(Call& call)
      : call_(call), context_(call.context()), op_(call.op<Cached>().of) {
    const Shape& shape = call.output_shape();
    arguments_.items = shape[0];
    arguments_.steps = shape[1];
    arguments_.heads = op_.num_heads;
    arguments_.key_heads = op_.kv_num_heads;
    arguments_.depth = shape[2] / op_.num_heads;
    if (arguments_.depth > most_attended_features) {
      fail(ErrorCode::unsupported, "a head has {} features, but on a GPU it may have {}",
           arguments_.depth, most_attended_features);
    }
    set_projections();
    set_scoring(set_caches());
    if (op_.do_rotary) set_rotation();
    arguments_.y = data_of(call.output());
  }

  void launch() const {
    if (call_.output_shape().element_count() == 0) return;
    const DType dtype = call_.output_dtype();
    const DType cached = call_.output_dtype(1);
    Stream::of(context_).run(
        {"attention.cuh", "AttentionArguments", "append_to_caches", {dtype, cached}},
        {arguments_.items * arguments_.steps * op_.kv_num_heads * arguments_.depth}, &arguments_);
    attend(context_, arguments_, dtype, cached,
           static_cast<std::int64_t>(byte_size(cached, arguments_.depth)));
  }

 private:
  /// Its contiguous form, which lasts as long as this does. Null for an input that is left out.
  const void* dense(const Tensor& tensor) {
    return tensor ? data_of(held_.emplace_back(contiguous(context_, tensor))) : nullptr;
  }

  void set_projections() {
    const bool is_packed = !call_.has(Cached::key);
    const auto projected = [&](Cached::Input input, std::int64_t first_head) -> device::Projected {
      const Tensor& given = call_.input(is_packed ? Cached::query : input);
      const Tensor& x =
          held_.emplace_back(given.strides()[2] == 1 ? given : contiguous(context_, given));
      return {data_of(x) + byte_size(x.dtype(), is_packed ? first_head * arguments_.depth : 0),
              x.strides()[0], arguments_.depth, x.strides()[1]};
    };
    arguments_.query = projected(Cached::query, 0);
    arguments_.key = projected(Cached::key, op_.num_heads);
    arguments_.value = projected(Cached::value, op_.num_heads + op_.kv_num_heads);
  }

  /// Returns how many keys there are in all, unless a recording keeps that from it.
  std::int64_t set_caches() {
    const std::array given{call_.input(Cached::past_key), call_.input(Cached::past_value),
                           call_.input(Cached::last_positions), call_.input(Cached::total_length)};
    if (call_.has(Cached::layout)) {
      arguments_.layout = data_of<AttentionArguments::Layout>(call_.input(Cached::layout));
      call_.set_output(1, given[0]);
      call_.set_output(2, given[1]);
      return 0;
    }
    const GrownCaches grown(context_, arguments_.steps, given);
    arguments_.layout = static_cast<const AttentionArguments::Layout*>(
        dense(context_.offload->upload(ir::list_of(grown.layout))));
    call_.set_output(1, grown.caches[0]);
    call_.set_output(2, grown.caches[1]);
    return grown.total;
  }

  void set_scoring(std::int64_t total) {
    arguments_.scale =
        op_.scale != 0 ? op_.scale : 1 / std::sqrt(static_cast<float>(arguments_.depth));
    arguments_.softcap = op_.softcap;
    arguments_.window = op_.local_window_size;
    arguments_.blind_as_zero = op_.attention().blind_as_zero;
    arguments_.is_causal = op_.causal;
    arguments_.sinks = dense(optional_input(call_, Cached::sinks));
    if (!call_.has(Cached::bias)) return;
    const Tensor& bias = call_.input(Cached::bias);
    const std::int64_t columns = bias.shape()[3];
    require(columns == 1 || columns >= total, "attention_bias has {} columns for {} keys", columns,
            total);
    arguments_.bias = data_of(bias);
    for (std::size_t axis = 0; axis < 4; ++axis)
      arguments_.bias_strides[axis] = bias.shape()[axis] == 1 ? 0 : bias.strides()[axis];
  }

  void set_rotation() {
    const Shape& table = call_.input(Cached::cosines).shape();
    arguments_.cosines = dense(call_.input(Cached::cosines));
    arguments_.sines = dense(call_.input(Cached::sines));
    arguments_.angles = table[0];
    arguments_.pairs = table[1];
    arguments_.interleaved = op_.rotary_interleaved;
    arguments_.fault = watch(context_, [angles = table[0]](const Fault& fault) {
      return Error(
          ErrorCode::invalid_argument,
          fmt::format("position {} is outside cos_cache, which has {}", fault.value, angles));
    });
    if (!call_.has(Cached::positions)) return;
    const Tensor positions = converted(context_, call_.input(Cached::positions), DType::int64);
    arguments_.positions = static_cast<const device::Int*>(
        dense(broadcast_to(positions, {arguments_.items, arguments_.steps})));
  }

  Call& call_;
  const Context& context_;
  const ops::GroupQueryAttention& op_;
  AttentionArguments arguments_{};
  std::vector<Tensor> held_;
};

}  // namespace

void add_cached_attention_kernel(KernelRegistry& registry) {
  registry.add<Cached>([](Call& call) { CachedCall(call).launch(); })
      .only_if([](const ir::Node& node) {
        return !node.any_value(
            [](const ir::Edge& edge) { return edge.type.dtype == DType::float64; });
      });
}

}  // namespace troupe::kernels::cuda
