#include "kernels/cpu/normalization/row_normalization.hpp"

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/simd/lines.hpp"

namespace troupe::kernels::cpu {
namespace {

/// Overwrites the input if nobody else needs it. `cost` is for an element.
void rewrite_rows(Call& call, std::int64_t length, std::int64_t cost,
                  FunctionRef<void(const float* x, float* y, std::int64_t row)> rewrite) {
  const Tensor x = contiguous(call.context(), call.take(0).tensor());
  const Tensor y = is_sole_owner(x) ? x : call.output();
  call.context().for_each(x.size() / length, cost * length, [&](std::int64_t row) {
    rewrite(data_of<float>(x) + row * length, data_of<float>(y) + row * length, row);
  });
  call.set_output(0, y);
}

/// For a tensor that is [outer, `length`, `inner`], along its middle axis.
Step log_softmax_of_columns(std::int64_t length, std::int64_t inner) {
  return [=](Call& call) {
    constexpr std::int64_t width = 256;
    const std::int64_t strips = (inner + width - 1) / width;
    const Tensor x = contiguous(call.context(), call.input(0));
    auto* const y = data_of<float>(call.output());
    call.context().for_each(
        x.size() / (length * inner) * strips, 4 * length * std::min(width, inner),
        [&](std::int64_t strip) {
          const std::int64_t left = strip % strips * width;
          const std::int64_t start = strip / strips * length * inner + left;
          simd::log_softmax_across(
              {data_of<float>(x) + start, inner, length, std::min(width, inner - left)}, y + start);
        });
  };
}

}  // namespace

Step normalize_rows(const Call& call, std::int64_t axis, float epsilon, bool centres) {
  const Shape& shape = call.output_shape();
  const Shape row = shape.slice(ir::checked_axis(axis, shape.rank()));
  if (call.output_count() > 1 || call.input(0).dtype() != DType::float32) return nullptr;
  for (std::size_t index = 1; index < call.input_count(); ++index) {
    if (!call.has(index)) continue;
    const Tensor& given = call.input(index);
    if (given.dtype() != DType::float32 || !given.is_contiguous() ||
        given.size() != row.element_count() || given.rank() < row.rank() ||
        given.shape().slice(given.rank() - row.rank()) != row) {
      return nullptr;
    }
  }
  return [length = row.element_count(), epsilon, centres](Call& each) {
    const float* const scale = data_of<float>(each.input(1));
    const float* const bias = each.has(2) ? data_of<float>(each.input(2)) : nullptr;
    rewrite_rows(each, length, 2, [&](const float* x, float* y, std::int64_t /*row*/) {
      simd::standardise(x, y, length, simd::standard_of(x, length, epsilon, centres), scale, bias);
    });
  };
}

Step normalize_groups(const Call& call, std::int64_t groups, float epsilon) {
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    if (call.input(index).dtype() != DType::float32 || !call.input(index).is_contiguous())
      return nullptr;
  }
  const std::int64_t members = call.output_shape()[1] / groups;
  const std::int64_t plane = call.output_shape().slice(2).element_count();
  return [=](Call& each) {
    const float* const scale = data_of<float>(each.input(1));
    const float* const bias = data_of<float>(each.input(2));
    rewrite_rows(each, members * plane, 2, [&](const float* x, float* y, std::int64_t row) {
      const auto [mean, factor] = simd::standard_of(x, members * plane, epsilon, true);
      for (std::int64_t member = 0; member < members; ++member) {
        const std::int64_t channel = row % groups * members + member;
        simd::standardise_evenly(x + member * plane, y + member * plane, plane,
                                 {mean, factor * scale[channel]}, bias[channel]);
      }
    });
  };
}

Step softmax_of_rows(const Call& call, std::size_t axis, bool logarithmic) {
  const Shape& shape = call.output_shape();
  if (call.output_dtype() != DType::float32) return nullptr;
  if (const std::int64_t inner = shape.slice(axis + 1).element_count(); inner != 1)
    return logarithmic ? log_softmax_of_columns(shape[axis], inner) : nullptr;
  return [length = shape[axis], logarithmic](Call& each) {
    rewrite_rows(each, length, 4, [&](const float* x, float* y, std::int64_t /*row*/) {
      if (logarithmic) return simd::log_softmax(x, y, length);
      simd::scale(y, length, 1 / simd::exponentiate(x, y, length));
    });
  };
}

}  // namespace troupe::kernels::cpu
