#include "kernels/cuda/ops/stored_weights.hpp"

#include <bit>
#include <limits>

#include "graph/decoders/weight_uses.hpp"
#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/ops/products.hpp"
#include "kernels/cuda/registry.hpp"
#include "kernels/cuda/stream.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {
namespace {

using ProductArguments = device::StoredProductArguments;

/// The tensors of a `device::StoredRows`.
class DeviceRows {
 public:
  /// Null unless the node has a matrix that is worth keeping as it is stored.
  static std::shared_ptr<const DeviceRows> of(Blueprint& blueprint);

  /// Makes the later commands wait for the upload.
  const device::StoredRows& await(const Context& context) const {
    for (const Tensor& part : parts_) context.offload->read(part);
    return rows_;
  }
  const device::StoredRows& rows() const { return rows_; }
  std::size_t bytes() const { return byte_size(parts_[0].dtype(), parts_[0].size()); }

  Program program(std::string_view arguments_type, std::string_view function, DType dtype,
                  TemplateArgument last) const {
    return {"stored_rows.cuh", arguments_type, function, {dtype, parts_[0].dtype(), bits_, last}};
  }

  /// Decodes some rows into `y`, or all of them without `indices`.
  void read(const Context& context, const Tensor& indices, const Tensor& y) const {
    const auto explain = [count = rows_.count](const Fault& fault) {
      return ir::index_out_of_range(fault.value, 0, count);
    };
    const device::ReadRowsArguments arguments{await(context), data_or_null(indices), data_of(y),
                                              y.size(),
                                              indices ? watch(context, explain) : nullptr};
    Stream::of(context).run(program("ReadRowsArguments", "read_rows", y.dtype(),
                                    indices ? indices.dtype() : DType::int64),
                            {arguments.threads}, &arguments);
  }

  DeviceRows(Offload& offload, const Tensor& halves)
      : parts_{offload.upload(halves.contiguous())},
        rows_{data_of(parts_[0]), nullptr,           nullptr, halves.shape()[0],
              halves.shape()[1],  halves.shape()[1], 0,       0},
        bits_(16) {}

  DeviceRows(Offload& offload, const Tensor& codes, const ir::QuantizedRows& form,
             const Shape& shape)
      : bits_(static_cast<int>(form.bits)) {
    const ir::BlockScales blocks(form, shape);
    parts_ = {offload.upload(codes), offload.upload(blocks.scales),
              blocks.zeros ? offload.upload(blocks.zeros) : Tensor()};
    rows_ = {data_of(parts_[0]),
             data_of<float>(parts_[1]),
             static_cast<const float*>(data_or_null(parts_[2])),
             shape[0],
             shape[1],
             form.block_size,
             form.stored_block_size(),
             form.blocks_in(shape[1])};
  }

 private:
  std::array<Tensor, 3> parts_;
  device::StoredRows rows_{};
  int bits_;
};

std::shared_ptr<const DeviceRows> DeviceRows::of(Blueprint& blueprint) {
  const std::optional<ir::WeightUse> use = ir::WeightUse::of(blueprint.node());
  if (!use) return nullptr;
  const ir::StoredMatrix& matrix = use->matrix;
  const Shape& shape = matrix.constant->shape();
  if (std::ranges::max(shape) > std::numeric_limits<std::int32_t>::max() / 2) return nullptr;
  Offload& offload = *blueprint.context().offload;
  if (matrix.keeps_codes()) {
    const ir::QuantizedRows& form = *matrix.quantized();
    return blueprint.absorb_through<DeviceRows>(
        use->input, form.codes, ir::identity_of(form, shape), [&](const Tensor& codes) {
          return std::make_shared<DeviceRows>(offload, codes, form, shape);
        });
  }
  if (matrix.constant->dtype() == blueprint.input(use->input)->type.dtype) return nullptr;
  return blueprint.absorb_through<DeviceRows>(
      use->input, matrix.constant, matrix.is_transposed ? "rows" : "rows, transposed",
      [&](const Tensor& halves) {
        return std::make_shared<DeviceRows>(offload,
                                            matrix.is_transposed ? halves : flipped(halves));
      });
}

struct StoredProduct {
  /// With more, it pays to decode the matrix once, and to leave the product to cuBLASLt.
  static constexpr std::int64_t most_own_rows = 16;

  /// How many rows the call has, if the kernel for a few rows can take it. Otherwise 0.
  std::int64_t few_rows(const Call& call) const {
    const device::StoredRows& stored = matrix->rows();
    const std::int64_t rows = call.input(0).size() / stored.length;
    const Tensor residual = optional_input(call, residual_input);
    const auto is_plain = [](const Tensor& tensor) { return !tensor || tensor.is_contiguous(); };
    const bool fits = stored.length % ProductArguments::chunk == 0 &&
                      stored.block_size % ProductArguments::chunk == 0 &&
                      address_of(call.input(0)) % (ProductArguments::chunk * sizeof(float)) == 0 &&
                      call.output_shape().element_count() == rows * stored.count &&
                      (!residual || residual.shape() == call.output_shape()) &&
                      is_plain(call.input(0)) && is_plain(residual) &&
                      is_plain(optional_input(call, bias_input));
    return fits && rows <= most_own_rows ? rows : 0;
  }

  /// In one launch, on the first call's stream. They all have the same bias.
  void multiply_few(std::span<Call* const> calls) const {
    const Context& context = calls.front()->context();
    const DType dtype = calls.front()->output_dtype();
    ProductArguments arguments{matrix->await(context),
                               data_or_null(optional_input(*calls.front(), bias_input)),
                               static_cast<device::Activation>(activation.kind),
                               activation.alpha,
                               activation.beta,
                               0,
                               {}};
    for (Call* const call : calls) {
      const Tensor y = context.allocate(dtype, call->output_shape());
      call->set_output(0, y);
      const auto row_of = [&](const Tensor& all, std::int64_t row) {
        return all ? data_of(all) + byte_size(dtype, row * all.shape().back()) : nullptr;
      };
      const Tensor residual = optional_input(*call, residual_input);
      for (std::int64_t row = 0; row < y.size() / arguments.matrix.count; ++row)
        arguments.rows[arguments.count++] = {row_of(call->input(0), row), row_of(residual, row),
                                             row_of(y, row)};
    }
    const int tile = arguments.count == 1 ? 1 : arguments.count <= 4 ? 4 : 8;
    Stream::of(context).run(
        matrix->program("StoredProductArguments", "multiply_stored", dtype, tile),
        {arguments.matrix.count * blocks_for(arguments.count, tile) * device::warp_size, 128},
        &arguments);
  }

  void operator()(Call& call) const {
    if (few_rows(call) > 0) return multiply_few(std::array{&call});
    const Context& context = call.context();
    const Tensor weights =
        context.allocate(call.output_dtype(), {matrix->rows().count, matrix->rows().length});
    matrix->read(context, {}, weights);
    call.set_output(0, multiply(context, call.input(0), flipped(weights),
                                {optional_input(call, bias_input),
                                 optional_input(call, residual_input), activation}));
  }

  void multiply_together(std::span<Call* const> calls) const {
    Offload& offload = *calls.front()->context().offload;
    offload.share([&] {
      for (const Call* const call : calls) {
        for (std::size_t input = 0; input < call->input_count(); ++input)
          offload.read(call->value(input));
      }
      multiply_few(calls);
    });
  }

  std::shared_ptr<const DeviceRows> matrix;
  ops::Activation activation;
};

bool is_plain_gemm(const ir::Node& node) {
  const auto& op = node.op.as<ops::Gemm>();
  const ir::Edge* const bias = node.input(bias_input);
  const Shape weights = node.inputs[1]->type.shape.value_or(Shape());
  return !op.trans_a && op.alpha == 1 && weights.rank() == 2 &&
         (bias == nullptr ||
          (op.beta == 1 && bias->type.shape == Shape{weights[op.trans_b ? 0 : 1]}));
}

}  // namespace

Kernel build_stored_product(Blueprint& blueprint) {
  const ir::Op& op = blueprint.node().op;
  if (op.is<ops::Gemm>() && !is_plain_gemm(blueprint.node())) return nullptr;
  StoredProduct product{DeviceRows::of(blueprint), op.is<ops::FusedMatMul>()
                                                       ? op.as<ops::FusedMatMul>().activation
                                                       : ops::Activation()};
  if (!product.matrix) return nullptr;
  if (const ir::Edge* const bias = blueprint.input(bias_input); bias == nullptr || bias->constant) {
    blueprint.joint = {product.matrix->bytes(), std::bind_front(&StoredProduct::few_rows, product),
                       std::bind_front(&StoredProduct::multiply_together, product)};
  }
  return [product = std::move(product)](Call& /*call*/) { return product; };
}

Kernel build_stored_gather(Blueprint& blueprint) {
  const std::shared_ptr<const DeviceRows> table = DeviceRows::of(blueprint);
  if (!table) return nullptr;
  return [table](Call& /*call*/) {
    return [table](Call& call) {
      table->read(call.context(), contiguous(call.context(), call.input(1)), call.output());
    };
  };
}

}  // namespace troupe::kernels::cuda
