#include "troupe/shape.hpp"

#include "support/fail.hpp"

namespace troupe {
namespace {

void check_rank(std::size_t rank) {
  if (rank > Shape::max_rank) {
    fail(ErrorCode::unsupported, "a shape has {} dimensions, and the limit is {}", rank,
         Shape::max_rank);
  }
}

}  // namespace

Shape::Shape(std::span<const std::int64_t> dims) : rank_(dims.size()) {
  check_rank(rank_);
  std::ranges::copy(dims, dims_.begin());
}

Shape Shape::filled(std::size_t rank, std::int64_t dim) {
  check_rank(rank);
  Shape shape;
  shape.rank_ = rank;
  std::fill_n(shape.dims_.begin(), rank, dim);
  return shape;
}

void Shape::push_back(std::int64_t dim) {
  check_rank(rank_ + 1);
  dims_[rank_++] = dim;
}

Shape Shape::slice(std::size_t first, std::size_t last) const {
  last = std::min(last, rank_);
  return first < last ? Shape(std::span(begin() + first, begin() + last)) : Shape();
}

Shape Shape::concat(const Shape& tail) const {
  check_rank(rank_ + tail.rank_);
  Shape joined = *this;
  for (const std::int64_t dim : tail) joined.push_back(dim);
  return joined;
}

bool Shape::is_static() const noexcept {
  return std::ranges::all_of(*this, [](std::int64_t dim) { return dim >= 0; });
}

std::int64_t Shape::element_count() const {
  // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow.
  std::int64_t product = 1;
  bool empty = false;
  bool open = false;
  for (const std::int64_t dim : *this) {
    empty |= dim == 0;
    open |= dim < 0;
    if (dim > 0 && __builtin_mul_overflow(product, dim, &product)) {
      fail(ErrorCode::out_of_memory, "the shape {} has more elements than can be counted", *this);
    }
  }
  if (empty) return 0;
  return open ? dynamic : product;
}

std::string to_string(const Shape& shape) {
  const auto show = [](std::int64_t dim) { return dim == dynamic ? "?" : std::to_string(dim); };
  return fmt::format("[{}]", comma_separated(shape, show));
}

}  // namespace troupe
