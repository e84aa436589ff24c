#include "graph/ops/math/signal.hpp"

#include "graph/ops/family.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::ir {
namespace {

void transform_shape(Inference& node) {
  const auto [inverse, onesided] = node.op<ops::DFT>();
  node.require_rank(0, 2, Shape::max_rank);
  Shape shape = node.shape(0);
  const std::int64_t parts = std::exchange(shape[shape.rank() - 1], inverse && onesided ? 1 : 2);
  require(parts == dynamic || parts == 1 || parts == 2,
          "the last axis has {} elements, but needs 1 or 2", parts);
  const std::optional<Transform> transform = transform_of(node);
  if (!transform)
    return node.set_shape(
        0, open_shape(static_cast<std::int64_t>(shape.rank()) - 1).concat({shape.back()}));
  const bool is_halved = onesided && !inverse && transform->length != dynamic;
  shape[transform->axis] = is_halved ? transform->length / 2 + 1 : transform->length;
  node.set_shape(0, shape);
}

/// The opposite transform, of a gradient that is zero in the half that was left out.
Terms transform_gradient(Backward& node) {
  const auto [inverse, onesided] = node.op<ops::DFT>();
  const Term given_axis = node.input(2);
  if ((inverse && onesided) || (given_axis && !given_axis.edge()->constant)) {
    fail(ErrorCode::unsupported,
         "DFT has no gradient if it is inverse and onesided, or its axis varies");
  }
  const std::int64_t axis =
      given_axis ? to_integers(given_axis.edge()->constant->load()).front() : -2;
  const Term x = node.input();
  const Term length = node.input(1) ? node.input(1).as(DType::int64).reshaped({}) : x.length(axis);
  const Term back = emit(ops::DFT{.inverse = !inverse}, {node.gradient(), length, given_axis})
                        .sliced(-1, 0, x.length(-1))
                        .sliced(axis, 0, x.length(axis));
  const Term unread = x.list({0, x.length(axis) - back.length(axis)});
  const Term whole = emit(ops::Pad{}, {back, unread, {}, x.integers({axis})});
  return {inverse ? whole / length.as(x.dtype()) : whole * length.as(x.dtype())};
}

Terms short_time_transform(const Expansion& node) {
  const Term signal = node.input(0);
  const Term window = node.input(2);
  const Term step = node.input(1).as(DType::int64).reshaped({});
  require(window || node.input(3), "it needs a window or a frame_length");
  const Term length =
      node.input(3) ? node.input(3).as(DType::int64).reshaped({}) : window.length(0);
  const Term starts = emit(ops::Range{}, {step.number(0), signal.length(1) - length + 1, step});
  // Exporters also give real signals with no last axis.
  const Term samples = signal.has_rank(2) ? signal.unsqueezed({2}) : signal;
  const Term frames = samples.picked(1, starts.unsqueezed({1}) + length.counted());
  return {emit(ops::DFT{.onesided = node.op<ops::STFT>().onesided},
               {window ? frames * window.unsqueezed({1}) : frames})};
}

void mel_shape(Inference& node) {
  for (std::size_t input = 2; input < 5; ++input) node.require_scalar(input);
  const std::optional<std::int64_t> bands = node.integer(0);
  const std::optional<std::int64_t> length = node.integer(1);
  require(bands.value_or(0) >= 0 && length.value_or(0) >= 0,
          "num_mel_bins and dft_length cannot be negative");
  node.set_shape(0, {length ? *length / 2 + 1 : dynamic, bands.value_or(dynamic)});
}

}  // namespace

std::optional<Transform> transform_of(const Inference& node) {
  const auto [inverse, onesided] = node.op<ops::DFT>();
  const std::optional<std::int64_t> given = node.has(2) ? node.integer(2) : -2;
  if (!given) return std::nullopt;
  const std::size_t axis = checked_axis(*given, node.rank(0));
  require(axis + 1 < node.rank(0), "axis is {}, which holds the parts of the numbers", *given);
  std::optional<std::int64_t> length = node.has(1) ? node.integer(1) : node.shape(0)[axis];
  if (!node.has(1) && length == dynamic) length.reset();
  if (length && !node.has(1) && inverse && onesided) length = 2 * (*length - 1);
  require(length.value_or(1) > 0, "the transform has the length {}", length.value_or(1));
  return Transform{axis, length.value_or(dynamic)};
}

void define_signal(OpRegistry& registry) {
  registry.define<ops::DFT>("DFT", "The discrete Fourier transform along one axis.")
      .input("input", dtypes::floats, "Real or complex, with a last axis of 1 or 2.")
      .settings()
      .optional_input("dft_length", dtypes::indices, "The signal is cut or padded to this.")
      .optional_input("axis", dtypes::int64, "By default -2.")
      .attribute("inverse", &ops::DFT::inverse, "Whether it goes back.")
      .attribute("onesided", &ops::DFT::onesided,
                 "Whether the signal is real, and its spectrum is halved.")
      .output("output")
      .shapes(transform_shape)
      .gradient(transform_gradient);
  registry.define<ops::STFT>("STFT", "The Fourier transform of each frame.")
      .input("signal", dtypes::floats, "Of shape [batch, samples, 1 or 2].")
      .input("frame_step", dtypes::indices, "How far apart frames start.")
      .optional_input("window", like(0), "A factor for each sample of a frame.")
      .optional_input("frame_length", dtypes::indices, "By default that of the window.")
      .attribute("onesided", &ops::STFT::onesided, "As for DFT.")
      .output("output")
      .definition(short_time_transform);
  registry
      .define<ops::MelWeightMatrix>("MelWeightMatrix",
                                    "Triangular filters from a spectrum to mel bands.")
      .settings()
      .input("num_mel_bins", dtypes::indices, "How many bands.")
      .input("dft_length", dtypes::indices, "That of the transform.")
      .input("sample_rate", dtypes::indices, "In hertz.")
      .input("lower_edge_hertz", dtypes::floats, "Where the first band starts.")
      .input("upper_edge_hertz", dtypes::floats, "Where the last ends.")
      .attribute("output_datatype", &ops::MelWeightMatrix::output_datatype,
                 "The dtype of the result.")
      .output(
          "output",
          +[](const Inference& node) { return node.op<ops::MelWeightMatrix>().output_datatype; })
      .shapes(mel_shape)
      .flat();
}

}  // namespace troupe::ir
