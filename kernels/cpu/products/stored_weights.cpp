#include "kernels/cpu/products/stored_weights.hpp"

#include "graph/ir/dims.hpp"
#include "graph/ir/internal_ops.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::kernels::cpu {
namespace {

Kernel build_packed_gather(Blueprint& blueprint) {
  const auto table =
      pack_as_stored(blueprint, 0, ir::StoredMatrix::of(blueprint.input(0)->constant, true));
  return [table](Call& /*call*/) {
    return [&table = *table](Call& call) {
      const std::vector<std::int64_t> indices = to_integers(call.input(1));
      auto* const rows = data_of<float>(call.output());
      const std::int64_t count = table.columns();
      call.context().for_each(std::ssize(indices), 4 * table.depth(), [&](std::int64_t place) {
        const std::int64_t index = indices[place];
        if (index < -count || index >= count) throw ir::index_out_of_range(index, 0, count);
        table.read_column(index < 0 ? index + count : index, rows + place * table.depth());
      });
    };
  };
}

}  // namespace

std::shared_ptr<const PanelMatrix> pack_as_stored(Blueprint& blueprint, std::size_t input,
                                                  const ir::StoredMatrix& matrix) {
  const Context& context = blueprint.context();
  if (!matrix.keeps_codes()) {
    return blueprint.absorb_through<PanelMatrix>(
        input, matrix.constant, matrix.is_transposed ? "panels, transposed" : "panels",
        [&](const Tensor& stored) {
          const Tensor weights = matrix.is_transposed ? transposed(stored, {1, 0}) : stored;
          const auto form = weights.dtype() == DType::float32
                                ? PanelMatrix::form_for(weights.shape()[0], weights.shape()[1])
                                : PanelMatrix::Form::floats;
          return std::make_shared<PanelMatrix>(context, weights, form, &blueprint.arena());
        });
  }
  const ir::QuantizedRows& rows = *matrix.quantized();
  const Shape& shape = matrix.constant->shape();
  const std::string form = "panels of " + ir::identity_of(rows, shape);
  return blueprint.absorb_through<PanelMatrix>(input, rows.codes, form, [&](const Tensor& codes) {
    return std::make_shared<PanelMatrix>(context, rows, shape, codes, &blueprint.arena());
  });
}

void add_packed_gather_kernel(KernelRegistry& registry) {
  registry.add_built<ops::PackedGather>(build_packed_gather, Engine::simd);
}

}  // namespace troupe::kernels::cpu
