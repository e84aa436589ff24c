#include "kernels/cpu/onednn/packed_matrix.hpp"

namespace troupe::kernels::cpu::onednn {
namespace {

/// oneDNN compiles code for each number of rows. Longer inputs are cut into tiles of this many and
/// a remainder, which bounds how many versions there can be.
constexpr std::int64_t tile_rows = 512;

/// Panels of 64 columns, whose rows are padded to a multiple of 16.
constexpr auto panels = dnnl::memory::format_tag::BA16a64b;

}  // namespace

PackedMatrix::PackedMatrix(const Context& context, const Tensor& matrix)
    : shape_(matrix.shape()),
      weights_(context, matrix, layout_of(shape_, matrix.strides()),
               {dims_of(shape_), dnnl::memory::data_type::f32, panels}) {}

dnnl::primitive_desc PackedMatrix::describe(const Context& context, std::int64_t rows,
                                            const Layout& packed, const Epilogue& epilogue) const {
  return dnnl::matmul::primitive_desc(
      engine(context), contiguous_layout({rows, shape_[0]}), packed,
      epilogue.adds_bias ? contiguous_layout({1, shape_[1]}) : Layout(),
      contiguous_layout({rows, shape_[1]}), product_attributes(context, epilogue.accumulates),
      true);
}

PackedMatrix::Product PackedMatrix::prepare(const Context& context, std::int64_t rows,
                                            const Epilogue& epilogue) {
  Product product(*this, rows);
  for (const std::int64_t count : {rows < tile_rows ? 0 : tile_rows, rows % tile_rows}) {
    if (count == 0) continue;
    const auto choice = weights_.choose(
        context, [&](const Layout& packed) { return describe(context, count, packed, epilogue); });
    product.tiles_.push_back({Primitive(context, choice.description), choice.weights});
  }
  return product;
}

// NOLINTNEXTLINE(readability-non-const-parameter): oneDNN writes to `y`.
void PackedMatrix::Product::run(const float* x, const float* bias, float* y) const {
  const Shape& shape = matrix_->shape_;
  for (std::int64_t row = 0; row < rows_; row += tile_rows) {
    const Tile& tile = row + tile_rows < rows_ ? tiles_.front() : tiles_.back();
    tile.primitive.run({{DNNL_ARG_SRC, x + row * shape[0]},
                        {DNNL_ARG_WEIGHTS, tile.weights->buffer->data()},
                        {DNNL_ARG_BIAS, bias},
                        {DNNL_ARG_DST, y + row * shape[1]}});
  }
}

}  // namespace troupe::kernels::cpu::onednn
