// Resize is separable: each axis in turn is replaced by weighted sums of a few of its slices.

#include "graph/ops/layers/resize.hpp"

#include <algorithm>
#include <cmath>

#include "graph/ir/gradient_ops.hpp"
#include "graph/ir/internal_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/simd/resampling.hpp"
#include "messaging/tensor/strides.hpp"
#include "troupe/ops/indexing.hpp"

namespace troupe::kernels::cpu {
namespace {

using ops::Resize;

struct Tap {
  std::int64_t position;
  double weight;
};

/// How to compute one axis. An output position with no taps lies outside the input.
struct Filter {
  std::size_t axis;
  std::vector<Tap> taps{};
  /// Where each output position's taps start, and then where the last one's end.
  std::vector<std::size_t> starts{0};
  /// The same taps, for vector code.
  std::vector<simd::Tap> float_taps{};

  /// For the next output position, after its taps have been added.
  void end_position() {
    for (const Tap& tap : std::span(taps).subspan(starts.back()))
      float_taps.push_back({tap.position, static_cast<float>(tap.weight)});
    starts.push_back(taps.size());
  }
  std::int64_t length() const { return std::ssize(starts) - 1; }
  std::span<const Tap> taps_of(std::int64_t position) const {
    return {taps.data() + starts[position], taps.data() + starts[position + 1]};
  }
};

double nearest(Resize::Nearest mode, double x, double tie_margin) {
  switch (mode) {
    case Resize::Nearest::round_prefer_ceil: return std::floor(x + 0.5 + tie_margin);
    case Resize::Nearest::floor: return std::floor(x);
    case Resize::Nearest::ceil: return std::ceil(x);
    case Resize::Nearest::round_prefer_floor: break;
  }
  return std::ceil(x - 0.5 - tie_margin);
}

double weight_at(const Resize& op, double distance) {
  if (op.mode == Resize::Mode::linear) return std::max(1 - distance, 0.0);
  const double a = op.cubic_coeff_a;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

void add_taps(std::vector<Tap>& taps, const Resize& op, double x, double tie_margin, double scale,
              double input) {
  const auto inside = [&](double position) {
    return static_cast<std::int64_t>(std::clamp(position, 0.0, input - 1));
  };
  if (op.mode == Resize::Mode::nearest) {
    taps.push_back({inside(nearest(op.nearest_mode, x, tie_margin)), 1});
    return;
  }
  const double squeeze = op.antialias ? std::min(scale, 1.0) : 1;
  const double reach = (op.mode == Resize::Mode::linear ? 1 : 2) / squeeze;
  const std::size_t first = taps.size();
  double total = 0;
  for (auto at = static_cast<std::int64_t>(std::ceil(x - reach));
       static_cast<double>(at) <= x + reach; ++at) {
    const auto position = static_cast<double>(at);
    const double weight = weight_at(op, std::abs(position - x) * squeeze);
    if (weight == 0 || (op.exclude_outside && inside(position) != at)) continue;
    taps.push_back({inside(position), weight});
    total += weight;
  }
  for (Tap& tap : std::span(taps).subspan(first)) tap.weight /= total;
}

Filter make_filter(const Resize& op, std::size_t axis, const ir::AxisResize& resize,
                   std::int64_t length) {
  const auto input = static_cast<double>(length);
  const ir::SourcePosition source(op.coordinate_transformation_mode, resize, length);
  Filter filter{axis};
  for (std::int64_t at = 0; at < resize.length; ++at) {
    const double x = source(at);
    const bool crops = op.coordinate_transformation_mode == Resize::Coordinates::tf_crop_and_resize;
    if (!crops || (x >= 0 && x <= input - 1))
      add_taps(filter.taps, op, x, source.tie_margin(), resize.scale(), input);
    filter.end_position();
  }
  return filter;
}

template <class T>
void blend(const T* slices, std::span<const Tap> taps, std::int64_t inner, T* out) {
  if (taps.size() == 1 && taps[0].weight == 1) {
    std::copy_n(slices + taps[0].position * inner, inner, out);
    return;
  }
  std::fill_n(out, inner, T{});
  if constexpr (std::is_floating_point_v<T>) {
    for (const Tap& tap : taps) {
      const T* const slice = slices + tap.position * inner;
      const auto weight = static_cast<T>(tap.weight);
      for (std::int64_t index = 0; index < inner; ++index) out[index] += weight * slice[index];
    }
  }
}

/// For a dense `x` of float32 or of bytes, and a `y` of float32 with its layout.
void resample_to_floats(const Context& context, const Filter& filter, const Tensor& x,
                        const Tensor& y) {
  const std::int64_t inner = y.strides()[filter.axis];
  const auto block =
      static_cast<std::int64_t>(byte_width(x.dtype())) * x.shape()[filter.axis] * inner;
  const std::int64_t cost = inner * (std::ssize(filter.taps) / filter.length() + 1);
  context.for_ranges(y.size() / inner, cost, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t count = 0; first < last; first += count) {
      const auto [outer, position] = std::div(first, filter.length());
      count = std::min(last - first, filter.length() - position);
      simd::resample({data_of(x) + outer * block, x.dtype() == DType::uint8, inner,
                      filter.float_taps.data(),
                      std::span(filter.starts).subspan(position, count + 1),
                      data_of<float>(y) + first * inner});
    }
  });
}

/// `x` is dense, and the result has its layout. Only bytes change their dtype, to float32.
Tensor apply_filter(const Context& context, const Filter& filter, const Tensor& x,
                    const AxisOrder& order, DType dtype) {
  Shape shape = x.shape();
  const std::int64_t length = std::exchange(shape[filter.axis], filter.length());
  Tensor y = context.allocate(dtype, shape, strides_in_order(shape, order));
  if (dtype == DType::float32) {
    resample_to_floats(context, filter, x, y);
    return y;
  }
  const std::int64_t inner = y.strides()[filter.axis];
  const auto run = [&]<class T>() {
    context.for_each(y.size() / inner, 2 * inner, [&](std::int64_t slice) {
      blend(data_of<T>(x) + slice / filter.length() * length * inner,
            filter.taps_of(slice % filter.length()), inner, data_of<T>(y) + slice * inner);
    });
  };
  dtype == DType::float64 ? run.operator()<double>() : dispatch_width(dtype, run);
  return y;
}

Tensor filtered(const Context& context, const std::vector<Filter>& filters, Tensor x, DType dtype) {
  const AxisOrder order = memory_order(layout_like(x.shape(), x));
  x = in_layout(context, x, strides_in_order(x.shape(), order));
  for (const Filter& filter : filters) x = apply_filter(context, filter, x, order, dtype);
  return converted(context, x, dtype);
}

void resize(Call& call, const Resize& op, const std::vector<Filter>& filters) {
  const Context& context = call.context();
  Tensor x = call.input(0);
  const bool rounds = is_integer(call.output_dtype()) && op.mode != Resize::Mode::nearest;
  if (rounds) x = converted(context, x, DType::float64);
  x = filtered(context, filters, std::move(x), rounds ? DType::float64 : call.output_dtype());

  for (const Filter& filter : filters) {
    for (std::int64_t at = 0; at < filter.length(); ++at) {
      if (!filter.taps_of(at).empty()) continue;
      copy(context, Tensor::scalar(op.extrapolation_value).cast(x.dtype()),
           narrow(x, filter.axis, at, 1));
    }
  }
  call.set_output(0, rounds ? Arithmetic(context)(Formula::round, std::move(x)) : x);
}

std::vector<Filter> make_filters(Call& call, const Resize& op, const Shape& input) {
  // Filters take memory in proportion to the output, so a hopeless size must fail before them.
  call.output();
  const auto axes =
      ir::resizing(call.inference(), op, input).value_or(std::vector<ir::AxisResize>{});
  std::vector<Filter> filters;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const ir::AxisResize& change = axes[axis];
    if (change.changes_nothing()) continue;
    filters.push_back(make_filter(op, axis, change, input[axis]));
  }
  // Shrinking comes first, so that no step is larger than both the input and the output. Outer axes
  // have long slices, which suit vectors, so they get the steps with the most elements.
  std::ranges::sort(filters, {}, [&](const Filter& filter) {
    const bool grows = axes[filter.axis].scale() >= 1;
    const auto axis = static_cast<std::int64_t>(filter.axis);
    return std::pair(grows, grows ? -axis : axis);
  });
  return filters;
}

Step prepare_resize(Call& call, const Resize& op) {
  return [&op, filters = make_filters(call, op, call.input(0).shape())](Call& each) {
    resize(each, op, filters);
  };
}

/// The filter that takes a gradient back to an axis of `length`.
Filter transposed_filter(const Filter& filter, std::int64_t length) {
  std::vector<std::vector<Tap>> readers(length);
  for (std::int64_t at = 0; at < filter.length(); ++at) {
    for (const Tap& tap : filter.taps_of(at)) readers[tap.position].push_back({at, tap.weight});
  }
  Filter back{filter.axis};
  for (const std::vector<Tap>& taps : readers) {
    back.taps.insert(back.taps.end(), taps.begin(), taps.end());
    back.end_position();
  }
  return back;
}

Step prepare_resize_gradient(Call& call) {
  if (call.input(0).size() == 0) return [](Call& each) { clear(each.context(), each.output()); };
  const Shape& input = call.output_shape();
  std::vector<Filter> filters = make_filters(call, call.op<ops::ResizeGradient>().resize, input);
  std::ranges::reverse(filters);
  for (Filter& filter : filters) filter = transposed_filter(filter, input[filter.axis]);
  return [filters = std::move(filters)](Call& each) {
    each.set_output(0, filtered(each.context(), filters, each.input(0), each.output_dtype()));
  };
}

}  // namespace

void add_resize_kernels(KernelRegistry& registry) {
  registry.add_prepared<Resize>([](Call& call) { return prepare_resize(call, call.op<Resize>()); });
  registry.add_prepared<ops::ResizeBytes>(
      [](Call& call) { return prepare_resize(call, call.op<ops::ResizeBytes>().resize); });
  registry.add_prepared<ops::ResizeGradient>(prepare_resize_gradient);
}

}  // namespace troupe::kernels::cpu
