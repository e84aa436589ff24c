#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "graph/decoders/passes.hpp"
#include "graph/decoders/weight_uses.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/tensor_body.hpp"

namespace troupe::ir {
namespace {

constexpr std::int64_t block_size = 32;
using Block = std::array<float, block_size>;

/// Writes a block's codes, and returns its scale.
///
/// The weight that is furthest from 0 gets the lowest code, of which there is one more than of the
/// highest. The scale is then the one that fits the codes best.
template <int bits>
float quantize_block(const Block& weights, std::uint8_t* bytes) {
  constexpr float middle = 1 << (bits - 1);
  const auto [least, most] = std::ranges::minmax(weights);
  const float peak = -least > most ? least : most;
  const float factor = std::abs(peak) > 1e-30F ? -middle / peak : 0;
  std::array<std::uint8_t, block_size> codes;
  double dot = 0;
  float norm = 0;
  for (std::size_t at = 0; at < block_size; ++at) {
    codes[at] =
        static_cast<std::uint8_t>(std::min(weights[at] * factor + middle + 0.5F, 2 * middle - 1));
    const float step = static_cast<float>(codes[at]) - middle;
    dot += static_cast<double>(step) * weights[at];
    norm += step * step;
  }
  for (std::size_t at = 0; at < codes.size() * bits / 8; ++at)
    bytes[at] =
        bits == 8 ? codes[at] : static_cast<std::uint8_t>(codes[2 * at] | codes[2 * at + 1] << 4);
  return norm > 0 ? static_cast<float>(dot / norm) : 0;
}

/// `rows` may have any strides.
ConstantPtr quantized(const Tensor& rows, std::int64_t bits) {
  const std::int64_t count = rows.shape()[0];
  const std::int64_t length = rows.shape()[1];
  const std::int64_t blocks = (length + block_size - 1) / block_size;
  const std::int64_t bytes = block_size * bits / 8;
  const Tensor codes = Tensor::uninitialized(DType::uint8, {count, blocks, bytes});
  const Tensor scales = Tensor::uninitialized(DType::float32, {count, blocks});
  const std::int64_t row_stride = rows.strides()[0];
  const std::int64_t step = rows.strides()[1];
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t filled = std::min(block_size, length - block * block_size);
    for (std::int64_t row = 0; row < count; ++row) {
      const float* const from = data_of<float>(rows) + row * row_stride + block * block_size * step;
      Block weights{};
      for (std::int64_t at = 0; at < filled; ++at) weights[at] = from[at * step];
      const std::int64_t place = row * blocks + block;
      data_of<float>(scales)[place] =
          (bits == 4 ? quantize_block<4>
                     : quantize_block<8>)(weights, data_of<std::uint8_t>(codes) + place * bytes);
    }
  }
  return dequantize_lazily({make_constant(codes), make_constant(scales), nullptr, bits, block_size},
                           rows.shape());
}

/// As [depth, columns], or null if the format cannot hold all of its values.
ConstantPtr shrunk(const StoredMatrix& matrix, WeightFormat format) {
  const Tensor stored = matrix.constant->load();
  const float limit = format == WeightFormat::f16 ? 65504 : 1e30F;
  int misfits = 0;
  for (const float weight : stored.values<float>()) misfits |= std::abs(weight) <= limit ? 0 : 1;
  if (misfits != 0) return nullptr;
  if (format == WeightFormat::f16) {
    const ConstantPtr wide =
        cast_lazily(make_constant(stored.cast(DType::float16)), DType::float32);
    return matrix.is_transposed ? transpose_lazily(wide) : wide;
  }
  return transpose_lazily(quantized(matrix.is_transposed ? stored : transposed(stored, {1, 0}),
                                    format == WeightFormat::int4 ? 4 : 8));
}

class Shrinker {
 public:
  Shrinker(const Graph& graph, WeightFormat format)
      : format_(format), multiplied_(multiplied_matrices(graph)) {}

  void rewrite(Graph& graph) {
    Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
      const auto use = WeightUse::of(node);
      const ConstantPtr small = use ? smaller(use->matrix) : nullptr;
      if (!use || !small) return;
      rewriter.set_input(use->input,
                         graph.add_constant(use->is_turned ? transpose_lazily(small) : small,
                                            node.inputs[use->input]->name));
    });
    rewrite_bodies(graph, [&](Graph& body) { rewrite(body); });
  }

 private:
  /// Null if it stays as it is.
  ConstantPtr smaller(const StoredMatrix& matrix) {
    // Small matrices save little, and often decide much, as a classifier's last one does.
    constexpr std::int64_t least_weights = 1 << 12;
    // A table of words is wide and long, unlike one of positions or angles.
    constexpr std::int64_t least_table = 1 << 21;
    constexpr std::int64_t least_width = 256;
    const Shape& shape = matrix.constant->shape();
    const std::int64_t depth = shape[matrix.is_transposed ? 1 : 0];
    const bool is_multiplied = multiplied_.contains(matrix);
    if (matrix.constant->dtype() != DType::float32 || matrix.quantized() != nullptr ||
        shape.element_count() < (is_multiplied ? least_weights : least_table) ||
        depth < (is_multiplied ? block_size / 2 : least_width)) {
      return nullptr;
    }
    const auto [known, is_new] = shrunk_.try_emplace(matrix);
    // No sum averages the errors of a table away, so it gets at least 8 bits.
    if (is_new)
      known->second = shrunk(
          matrix, is_multiplied || format_ == WeightFormat::f16 ? format_ : WeightFormat::int8);
    return known->second;
  }

  WeightFormat format_;
  std::set<StoredMatrix> multiplied_;
  std::map<StoredMatrix, ConstantPtr> shrunk_;
};

}  // namespace

void shrink_weights(Graph& graph, WeightFormat format) { Shrinker(graph, format).rewrite(graph); }

}  // namespace troupe::ir
