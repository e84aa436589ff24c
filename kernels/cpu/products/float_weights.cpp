// How a `PanelMatrix` packs weights of float32.

#include <algorithm>
#include <atomic>

#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {

PanelMatrix::Form PanelMatrix::form_for(std::int64_t depth, std::int64_t columns) {
  // Scaling a row costs more than a smaller matrix would save.
  const bool is_large = std::min(depth, columns) >= 96 && depth * columns >= 32 << 10;
  return is_large && simd::gains_by_triples() ? Form::triples : Form::floats;
}

PanelMatrix::PanelMatrix(const Context& context, const Tensor& matrices, Form form,
                         WeightArena* arena)
    : form_(form),
      depth_(matrices.shape()[matrices.rank() - 2]),
      columns_(matrices.shape().back()) {
  if (matrices.dtype() != DType::float32) {
    pack_halves(context, matrices, arena);
    return;
  }
  const std::int64_t groups = matrices.rank() > 2 ? matrices.shape()[0] : 1;
  const MatrixStack stack(matrices, {groups});
  if (form == Form::triples && !pack_triples(context, stack[0], arena)) form_ = Form::floats;
  if (form_ != Form::triples) pack_floats(context, stack, groups, arena);
}

void PanelMatrix::pack_floats(const Context& context, const MatrixStack& stack, std::int64_t groups,
                              WeightArena* arena) {
  const bool pairs = form_ == Form::pairs;
  // An attempt at triples leaves more than enough.
  if (!packed_) allocate(groups, (pairs ? (depth_ + 1) / 2 : depth_) * width_, arena);
  if (!pairs) panel_words_ = depth_ * width_;
  const std::int64_t count = panels_for(columns_);
  context.for_ranges(groups * count, depth_ * width_, [&](std::int64_t first, std::int64_t last) {
    const Tensor plain = pairs ? context.allocate(DType::float32, {depth_, width_}) : Tensor();
    for (std::int64_t number = first; number < last; ++number) {
      const std::int64_t left = number % count * width_;
      auto* const to = const_cast<float*>(panels(number / count, left));
      pack_panels(stack[number / count].from(0, left), depth_, std::min(width_, columns_ - left),
                  pairs ? data_of<float>(plain) : to);
      if (pairs) simd::pair_up_panel(data_of<float>(plain), depth_, to);
    }
  });
}

bool PanelMatrix::pack_triples(const Context& context, const Matrix& matrix, WeightArena* arena) {
  const std::int64_t count = panels_for(columns_);
  const auto visit_panels = [&](Interval numbers, FunctionRef<void(std::int64_t, float*)> visit) {
    const Tensor plain = context.allocate(DType::float32, {depth_, width_});
    for (std::int64_t left = numbers.first * width_; left < numbers.last * width_; left += width_) {
      pack_panels(matrix.from(0, left), depth_, std::min(width_, columns_ - left),
                  data_of<float>(plain));
      visit(left, data_of<float>(plain));
    }
  };
  // A sample is enough, since a column that it suits badly is found too uneven.
  row_factors_.resize(depth_);
  visit_panels({count / 2 - (count > 1 ? 1 : 0), count / 2 + 1},
               [&](std::int64_t /*left*/, float* plain) {
                 simd::measure_rows(plain, depth_, row_factors_.data());
               });
  simd::choose_row_factors(depth_, row_factors_.data());

  allocate(1, triples().column_words() * width_, arena);
  std::atomic<bool> suits = true;
  context.for_ranges(count, 4 * depth_ * width_, [&](std::int64_t first, std::int64_t last) {
    visit_panels({first, last}, [&](std::int64_t left, float* plain) {
      if (suits && !simd::pack_triples(triples(), plain, const_cast<float*>(panels(0, left))))
        suits = false;
    });
  });
  return suits;
}

}  // namespace troupe::kernels::cpu
