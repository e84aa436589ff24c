#include <algorithm>
#include <vector>

#include "kernels/cache.hpp"
#include "kernels/cache_positions.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/attention/attend.hpp"
#include "kernels/cpu/attention/rotary.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

using Gqa = ops::GroupQueryAttention;

/// One call of a GroupQueryAttention.
class GroupedAttention {
 public:
  explicit GroupedAttention(Call& call)
      : call_(call),
        context_(call.context()),
        op_(call.op<Gqa>()),
        items_(call.output_shape()[0]),
        steps_(call.output_shape()[1]),
        depth_(call.output_shape()[2] / op_.num_heads),
        positions_(call.input(Gqa::last_positions), call.input(Gqa::total_length), steps_,
                   cached_positions()) {}

  void run() const {
    const Tensor given = floats(Gqa::query);
    const bool is_packed = !call_.has(Gqa::key);
    const std::int64_t groups = op_.kv_num_heads;
    const Tensor query = rotated(heads_of(given, 0, op_.num_heads));
    const Tensor key = rotated(is_packed ? heads_of(given, op_.num_heads, groups)
                                         : heads_of(floats(Gqa::key), 0, groups));
    const Tensor value = is_packed ? heads_of(given, op_.num_heads + groups, groups)
                                   : heads_of(floats(Gqa::value), 0, groups);
    const Tensor keys = cached(Gqa::past_key, key);
    const Tensor values = cached(Gqa::past_value, value);

    Tensor bias = floats(Gqa::bias);
    if (bias && bias.shape()[3] != 1) {
      require(bias.shape()[3] >= positions_.total, "attention_bias has {} columns for {} keys",
              bias.shape()[3], positions_.total);
      bias = narrow(bias, 3, 0, positions_.total);
    }
    const Tensor sinks = floats(Gqa::sinks);
    const Tensor y = context_.allocate(DType::float32, call_.output_shape());
    const AttentionOperands all{query,
                                keys,
                                values,
                                bias,
                                heads_of(y, 0, op_.num_heads),
                                op_.num_heads / groups,
                                positions_.starts,
                                positions_.lengths,
                                sinks ? data_of<float>(sinks) : nullptr};
    if (op_.sliding_window_cache) {
      for (std::int64_t item = 0; item < items_; ++item)
        attend(context_, op_.attention(), of_item(all, item));
    } else {
      attend(context_, op_.attention(), from_position(all, 0));
    }
    call_.set_output(0, y);
  }

 private:
  std::optional<std::int64_t> cached_positions() const {
    if (!call_.has(Gqa::past_key)) return 0;
    const std::int64_t cached =
        cached_length(call_.input(Gqa::past_key), call_.input(Gqa::past_value));
    return op_.sliding_window_cache ? std::nullopt : std::optional(cached);
  }

  /// With contiguous rows, or null.
  Tensor floats(Gqa::Input input) const {
    if (!call_.has(input)) return {};
    return with_contiguous_rows(context_, converted(context_, call_.input(input), DType::float32));
  }

  /// From [item, position, hidden] to [item, head, position, feature].
  Tensor heads_of(const Tensor& x, std::int64_t first, std::int64_t count) const {
    return view(x, {items_, count, steps_, depth_}, {x.strides()[0], depth_, x.strides()[1], 1},
                first * depth_);
  }

  Tensor rotated(const Tensor& x) const {
    if (!op_.do_rotary) return x;
    const Tensor cosines = floats(Gqa::cosines);
    const Tensor sines = floats(Gqa::sines);
    const std::vector<std::int64_t> positions =
        call_.has(Gqa::positions)
            ? to_integers(broadcast_to(call_.input(Gqa::positions), {items_, steps_}))
            : std::vector<std::int64_t>();
    const std::int64_t heads = x.shape()[1];
    Tensor y = context_.allocate(DType::float32, x.shape());
    context_.for_each(items_ * steps_, 2 * heads * depth_, [&](std::int64_t token) {
      const auto [item, step] = std::div(token, steps_);
      const std::int64_t position =
          positions.empty() ? positions_.starts[item] + step : positions[token];
      require(position >= 0 && position < cosines.shape()[0],
              "position {} is outside cos_cache, which has {}", position, cosines.shape()[0]);
      const Rotation rotation{data_of<float>(cosines) + position * cosines.strides()[0],
                              data_of<float>(sines) + position * sines.strides()[0],
                              cosines.shape()[1], op_.rotary_interleaved};
      for (std::int64_t head = 0; head < heads; ++head) {
        rotation.apply(
            data_of<float>(x) + item * x.strides()[0] + head * depth_ + step * x.strides()[2],
            depth_, data_of<float>(y) + ((item * heads + head) * steps_ + step) * depth_);
      }
    });
    return y;
  }

  /// How many of an item's first `count` positions are no longer in its cache.
  std::int64_t dropped_after(std::int64_t count) const {
    if (!op_.sliding_window_cache) return 0;
    const std::int64_t capacity = call_.input(Gqa::past_key).shape()[2];
    const std::int64_t at_once = capacity - op_.local_window_size + 1;
    return (std::max<std::int64_t>(count - capacity, 0) + at_once - 1) / at_once * at_once;
  }

  /// Sets the output for one of the caches. Returns the old positions that it had, and the new
  /// ones.
  Tensor cached(Gqa::Input input, const Tensor& fresh) const {
    const std::size_t output = 1 + input - Gqa::past_key;
    if (!call_.has(input)) {
      call_.set_output(output, fresh);
      return fresh;
    }
    const Tensor& past = call_.input(input);
    const std::int64_t capacity = past.shape()[2];
    std::vector<CacheWrite> writes;
    std::int64_t length =
        op_.sliding_window_cache ? capacity : std::max(positions_.total, capacity);
    for (std::int64_t item = 0; item < items_; ++item) {
      writes.push_back(
          {item, positions_.starts[item] - dropped_after(positions_.starts[item]), steps_});
      length = std::max(length, writes.back().start + steps_);
    }
    if (items_ > 0 && std::ranges::count(positions_.starts, positions_.starts[0]) == items_)
      writes = {{CacheWrite::all_items, writes[0].start, steps_}};
    Tensor all =
        write_to_cache(context_, past, 2, length, converted(context_, fresh, past.dtype()), writes);
    call_.set_output(output,
                     op_.sliding_window_cache && length > capacity ? slid(all, capacity) : all);
    return all;
  }

  /// What a sliding cache keeps of `all`.
  Tensor slid(const Tensor& all, std::int64_t capacity) const {
    Tensor kept = context_.allocate(all.dtype(), {items_, op_.kv_num_heads, capacity, depth_});
    for (std::int64_t item = 0; item < items_; ++item) {
      const std::int64_t dropped = dropped_after(positions_.lengths[item]);
      const Tensor rows = narrow(kept, 0, item, 1);
      const std::int64_t count = positions_.lengths[item] - dropped;
      copy(context_,
           narrow(narrow(all, 0, item, 1), 2, dropped - dropped_after(positions_.starts[item]),
                  count),
           narrow(rows, 2, 0, count));
      clear(context_, narrow(rows, 2, count, capacity - count));
    }
    return kept;
  }

  /// Has keys and values that start at position `first` count from 0. No query sees those before
  /// it.
  AttentionOperands from_position(AttentionOperands operands, std::int64_t first) const {
    for (Tensor* const cache : {&operands.key, &operands.value})
      *cache = narrow(*cache, 2, -first, positions_.total);
    return operands;
  }

  AttentionOperands of_item(AttentionOperands all, std::int64_t item) const {
    for (Tensor* const each : {&all.query, &all.key, &all.value, &all.mask, &all.result}) {
      if (*each && each->shape()[0] > 1) *each = narrow(*each, 0, item, 1);
    }
    all.starts = all.starts.subspan(item, 1);
    all.lengths = all.lengths.subspan(item, 1);
    return from_position(all, dropped_after(positions_.starts[item]));
  }

  Call& call_;
  const Context& context_;
  const Gqa& op_;
  std::int64_t items_;
  std::int64_t steps_;
  std::int64_t depth_;
  const CachePositions positions_;
};

/// A decoder's caches and its mask are longer at every step, which needs no new preparation.
Step prepare_grouped_attention(Call& call) {
  if (call.has(Gqa::past_key) && !call.op<Gqa>().sliding_window_cache) {
    call.let_grow(Gqa::past_key, 2);
    call.let_grow(Gqa::past_value, 2);
  }
  if (call.has(Gqa::bias)) call.let_grow(Gqa::bias, 3);
  return [](Call& each) { GroupedAttention(each).run(); };
}

}  // namespace

void add_grouped_attention_kernel(KernelRegistry& registry) {
  registry.add_prepared<Gqa>(prepare_grouped_attention, Engine::simd)
      .only_if([](const ir::Node& node) {
        return !node.any_value(
            [](const ir::Edge& edge) { return edge.type.dtype == DType::float64; });
      });
}

}  // namespace troupe::kernels::cpu
