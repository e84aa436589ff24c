// The algorithms of Conv, ConvTranspose and FusedConv.

#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/direct_convolution.hpp"
#include "kernels/cpu/convolution/onednn_convolution.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/convolution/winograd.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

using Form = PanelMatrix::Form;

ops::FusedConv as_fused(const Convolution& conv) {
  return {{conv.op.conv.window, conv.groups()}, conv.activation};
}

bool suits_panels(const Convolution& conv, const Blueprint& blueprint) {
  // Matrix units gain little on groups, and oneDNN's product takes a second pass for its
  // activation.
  return conv.engine == Engine::simd && !conv.op.is_transposed &&
         (conv.groups() > 1 || !onednn::is_faster_reduced(blueprint.context())) &&
         can_pack_filters(blueprint, conv.groups());
}

template <int tile>
bool suits_winograd(const Convolution& conv, const Blueprint& blueprint) {
  return suits_panels(conv, blueprint) && winograd_tile(blueprint, as_fused(conv).conv) == tile;
}

bool suits_depthwise(const Convolution& conv, const Blueprint& blueprint) {
  return suits_panels(conv, blueprint) && is_depthwise(*blueprint.packable_shape(1), conv.groups());
}

bool suits_onednn(const Convolution& conv, const Blueprint& /*blueprint*/) {
  return conv.engine != Engine::native;
}

template <int tile>
Kernel in_tiles(const Convolution& conv, Blueprint& blueprint) {
  return build_winograd(blueprint, as_fused(conv), tile);
}

template <Form form>
Kernel in_panels(const Convolution& conv, Blueprint& blueprint) {
  return build_panel_convolution(blueprint, as_fused(conv), form);
}

Step prepare_reference(const Convolution& conv, const Call& /*call*/) {
  return [&conv](Call& call) {
    const Context& context = call.context();
    const Tensor& x = call.input(0);
    const Tensor y =
        context.allocate(DType::float64, conv.product_shape(x.shape(), call.input(1).shape()));
    if (call.has(bias_input)) {
      const Shape per_channel = Shape{y.shape()[1]}.concat(Shape::filled(y.rank() - 2, 1));
      copy(context, call.input(bias_input).cast(DType::float64).reshape(per_channel), y);
    } else {
      clear(context, y);
    }
    convolve_directly(context, conv.op, ConvTensors::of(conv.op, x, call.input(1), y),
                      conv.op.is_transposed ? Unknown::covered : Unknown::stops);
    call.set_output(
        0, finish_product(call, converted(context, y, call.output_dtype()), conv.activation));
  };
}

constexpr std::string_view for_outliers = "and panels for tiles whose data has outliers";

constexpr auto convolution_algorithms = std::to_array<Algorithm<Convolution>>({
    {"winograd-4x4", suits_winograd<4>, nullptr, in_tiles<4>, for_outliers},
    {"winograd-2x2", suits_winograd<2>, nullptr, in_tiles<2>, for_outliers},
    {"depthwise", suits_depthwise, nullptr, in_panels<Form::floats>},
    {"panels-bf16", suits_panels, nullptr, in_panels<Form::pairs>},
    {"panels-triples", suits_panels, nullptr, in_panels<Form::triples>},
    {"panels", suits_panels, nullptr, in_panels<Form::floats>},
    {"onednn", suits_onednn, nullptr, build_packed_on_onednn},
    {"onednn-per-call", suits_onednn, fits_onednn, only_prepared<prepare_on_onednn>},
    {"reference", nullptr, nullptr, only_prepared<prepare_reference>},
});

Convolution convolution_of(const ops::ConvTranspose& op, Engine engine) {
  return {{op, true}, {}, engine};
}

Convolution convolution_of(const ops::FusedConv& op, Engine engine) {
  return {{{op.conv.window, op.conv.group}, false}, op.activation, engine};
}

Convolution convolution_of(const ops::Conv& op, Engine engine) {
  return convolution_of(ops::FusedConv{op}, engine);
}

template <class Op>
Kernel build_convolution(Blueprint& blueprint, Engine engine) {
  return build_from(convolution_algorithms, convolution_of(blueprint.op<Op>(), engine), blueprint);
}

}  // namespace

bool convolves_pairs() {
  return has_pairs() && !onednn::has_instructions(dnnl::cpu_isa::avx512_core_amx);
}

void add_convolution_kernels(KernelRegistry& registry) {
  add_for_engines<ops::Conv>(registry, build_convolution<ops::Conv>,
                             {Engine::simd, Engine::onednn});
  add_for_engines<ops::ConvTranspose>(registry, build_convolution<ops::ConvTranspose>,
                                      {Engine::onednn});
  add_for_engines<ops::FusedConv>(registry, build_convolution<ops::FusedConv>,
                                  {Engine::simd, Engine::onednn});
}

}  // namespace troupe::kernels::cpu
