#include "kernels/stack.hpp"

#include <algorithm>
#include <ranges>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels {

Stack::Stack(const Context& context, std::int64_t most_rows, bool exact, const Type& expected)
    : context_(&context), most_rows_(most_rows), exact_(exact) {
  if (expected.shape && expected.shape->is_static()) expect(expected.dtype, *expected.shape);
}

void Stack::expect(DType dtype, const Shape& shape) {
  dtype_ = dtype;
  shape_ = shape;
  row_size_ = shape.element_count();
  blocks_.clear();
  capacity_ = 0;
}

const Stack::Block& Stack::block_of(std::int64_t row) {
  constexpr std::int64_t elements_in_first_block = 2048;
  while (row >= capacity_) {
    const std::int64_t doubling =
        std::max(capacity_, elements_in_first_block / (row_size_ + 1) + 1);
    const std::int64_t rows = exact_ ? most_rows_ : std::min(doubling, most_rows_ - capacity_);
    blocks_.push_back({capacity_, context_->allocate(dtype_, Shape{rows}.concat(shape_))});
    capacity_ += rows;
  }
  return *std::ranges::find_if(std::views::reverse(blocks_),
                               [&](const Block& block) { return block.first_row <= row; });
}

Tensor Stack::place_of(std::int64_t row) {
  if (dtype_ == DType::undefined) return {};
  const Block& block = block_of(row);
  return view(block.rows, shape_, row_major(shape_), (row - block.first_row) * row_size_);
}

void Stack::admit(DType dtype, const Shape& shape) {
  if (dtype == dtype_ && shape == shape_) return;
  require(count_ == 0, "its shape is {} in iteration {}, but was {} before", shape, count_, shape_);
  expect(dtype, shape);
}

void Stack::append_all(const Tensor& steps) {
  admit(steps.dtype(), steps.shape().slice(1));
  for (std::int64_t done = 0; done < steps.shape()[0];) {
    const Block& block = block_of(count_);
    const std::int64_t first = count_ - block.first_row;
    const std::int64_t count = std::min(steps.shape()[0] - done, block.rows.shape()[0] - first);
    copy(*context_, narrow(steps, 0, done, count), narrow(block.rows, 0, first, count));
    done += count;
    count_ += count;
  }
}

void Stack::append(const Tensor& step) {
  admit(step.dtype(), step.shape());
  const Block& block = block_of(count_);
  const auto row_bytes = static_cast<std::int64_t>(byte_size(dtype_, row_size_));
  const std::byte* const place = data_of(block.rows) + (count_ - block.first_row) * row_bytes;
  if (data_of(step) != place || !step.is_contiguous()) copy(*context_, step, place_of(count_));
  ++count_;
}

Tensor Stack::finish(const ops::Loop::Direction& direction, std::int64_t length) {
  const std::size_t axis = ir::checked_axis(direction.axis, shape_.rank() + 1);
  Tensor all = blocks_.front().rows;
  if (length > all.shape()[0]) {
    all = context_->allocate(dtype_, Shape{length}.concat(shape_));
    for (Block& block : blocks_) {
      const Tensor rows = std::move(block.rows);
      const std::int64_t count = std::min(rows.shape()[0], count_ - block.first_row);
      if (count <= 0) break;
      copy(*context_, narrow(rows, 0, 0, count), narrow(all, 0, block.first_row, count));
    }
  }
  blocks_.clear();
  if (length > count_) clear(*context_, narrow(all, 0, count_, length - count_));

  const Strides inner = row_major(shape_);
  const Strides strides = inner.slice(0, axis)
                              .concat({direction.reversed ? -row_size_ : row_size_})
                              .concat(inner.slice(axis));
  return view(all, ir::stack_shape(direction, length, shape_), strides,
              direction.reversed ? (length - 1) * row_size_ : 0);
}

}  // namespace troupe::kernels
