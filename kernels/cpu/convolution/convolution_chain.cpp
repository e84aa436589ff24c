// Convolutions in a row, a few lines of the image at a time. What passes between them lies in small
// rings of lines, and never leaves the cache.

#include <algorithm>

#include "kernels/algorithm.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

using ChainFilters = std::vector<std::shared_ptr<const PanelMatrix>>;

struct Link {
  std::int64_t height() const { return convolution.output_shape()[2]; }
  std::int64_t width() const { return convolution.output_shape()[3]; }
  /// Lines that it computes at once: enough for a few bands.
  std::int64_t batch() const { return (8 * simd::band + width() - 1) / width(); }
  /// How many lines of its input that many of its own span.
  std::int64_t reach(std::int64_t lines) const {
    return (lines - 1) * convolution.geometry().strides[0] + convolution.geometry().extent(0);
  }

  PanelConvolution convolution;
  /// Without its pointers, until a call fills them in.
  simd::Finish finish;
};

/// One thread's way down the images. Lines are numbered on through all of those.
class Descent {
 public:
  Descent(const Context& context, std::span<const Link> links, const float* x)
      : context_(context), links_(links), x_(x), states_(links.size()) {
    for (std::size_t index = 0; index + 1 < links.size(); ++index) {
      const Link& next = links[index + 1];
      const std::int64_t lines = std::min(next.reach(next.batch()), links[index].height());
      states_[index].ring =
          context.allocate(next.convolution.input_dtype(),
                           {lines, links[index].width(), links[index].finish.stride});
    }
  }

  /// Sees to it that a link has computed these lines, which lie in one image unless it is the last.
  void provide(std::size_t index, Interval lines) {
    const Link& link = links_[index];
    State& state = states_[index];
    for (state.done = std::max(state.done, lines.first); state.done < lines.last;) {
      const std::int64_t kept = kept_by(index).count;
      const std::int64_t count =
          std::min({link.batch(), lines.last - state.done, kept - state.done % kept,
                    link.height() - state.done % link.height()});
      compute(index, {state.done, state.done + count});
      state.done += count;
    }
  }

 private:
  struct State {
    /// The last link has none.
    Tensor ring;
    std::int64_t done = 0;
    Windows::Room room;
  };

  Windows::Lines kept_by(std::size_t index) const {
    const Tensor& ring = states_[index].ring;
    return ring ? Windows::Lines{words_of(ring), ring.shape()[0]} : Windows::Lines{nullptr};
  }

  void compute(std::size_t index, Interval lines) {
    const Link& link = links_[index];
    if (index > 0) {
      const ir::Geometry& geometry = link.convolution.geometry();
      const auto [image, line] = std::div(lines.first, link.height());
      const std::int64_t top = line * geometry.strides[0] - geometry.pad_before[0];
      const std::int64_t height = links_[index - 1].height();
      const auto number = [&, first = image * height](std::int64_t y) {
        return first + std::clamp<std::int64_t>(y, 0, height);
      };
      provide(index - 1, {number(top), number(top + link.reach(lines.size()))});
    }
    simd::Finish finish = link.finish;
    if (const Tensor& ring = states_[index].ring) aim_at(ring, finish);
    link.convolution.convolve(context_, index > 0 ? kept_by(index - 1) : Windows::Lines{x_},
                              {lines.first * link.width(), lines.last * link.width()},
                              finish.from(lines.first % kept_by(index).count * link.width(), 0),
                              states_[index].room);
  }

  const Context& context_;
  std::span<const Link> links_;
  const float* x_;
  std::vector<State> states_;
};

std::vector<Link> links_of(const Call& call, const ChainFilters& filters) {
  const auto& op = call.op<ops::ConvChain>();
  std::vector<Link> links;
  Shape shape = call.input(0).shape();
  for (std::size_t index = 0; index < op.stages.size(); ++index) {
    const ops::Conv& conv = op.stages[index].conv;
    const bool adds = index + 1 == op.stages.size() && call.has(residual_input);
    // Inside a chain, rounding early saves a product of pairs a pass, and gains the others nothing.
    const bool is_narrow = index == 0 ? call.input(0).dtype() == DType::bfloat16
                                      : filters[index]->form() == PanelMatrix::Form::pairs;
    PanelConvolution convolution(conv, shape, call.input(op.weights_input(index)).shape(),
                                 *filters[index], is_narrow && (conv.group == 1 || !adds));
    shape = convolution.output_shape();
    links.push_back({std::move(convolution), finish_with(op.stages[index].activation, shape[1])});
  }
  return links;
}

bool has_several_stages(const ops::ConvChain& op, const Blueprint& /*blueprint*/) {
  return op.stages.size() > 1;
}

/// Small images stay in cache anyway. And where two threads meet, both compute some lines.
Verdict pays_to_descend(const ops::ConvChain& op, const OperandTypes& operands) {
  constexpr std::int64_t most_cached_floats = 64 << 10;
  constexpr double most_repeated = 0.1;
  if (!operands.are_static()) return {};
  const int threads = operands.context.threads.count();
  std::int64_t largest = 0;
  double repeated = 0;
  Shape image = operands.shape(0);
  for (std::size_t index = 0; index < op.stages.size(); ++index) {
    const Shape& weights = operands.shape(op.weights_input(index));
    const ir::Geometry geometry = ir::conv_geometry(op.stages[index].conv, image, weights);
    if (index > 0) {
      if (image.element_count() == 0) return false;
      largest = std::max(largest, image.element_count());
      const auto shared = std::max<std::int64_t>(geometry.extent(0) - geometry.strides[0], 0);
      repeated +=
          static_cast<double>((threads - 1) * shared) / static_cast<double>(image[0] * image[2]);
    }
    image = Shape{image[0], weights[0]}.concat(geometry.output);
  }
  return largest > most_cached_floats && repeated <= most_repeated &&
         image[0] * image[2] >= 2L * threads;
}

void convolve_in_turn(const Context& context, std::span<const Link> links, Tensor x) {
  for (std::size_t index = 0; index < links.size(); ++index) {
    const Link& link = links[index];
    simd::Finish finish = link.finish;
    Tensor y;
    if (index + 1 < links.size()) {
      y = context.allocate(links[index + 1].convolution.input_dtype(),
                           link.convolution.output_shape());
      aim_at(y, finish);
    }
    link.convolution.convolve(context, x, finish);
    x = std::move(y);
  }
}

Step prepare_chain(const Call& call, const ChainFilters& filters, bool descends) {
  const auto& op = call.op<ops::ConvChain>();
  std::vector<Link> links = links_of(call, filters);
  const Epilogue epilogue = Epilogue::of_images(call, links.back().convolution.output_shape(),
                                                op.stages.back().activation);

  return [&op, links = std::move(links), descends, epilogue,
          from = channels_last(call.input(0).shape())](Call& each) mutable {
    const Context& context = each.context();
    const Tensor x = in_layout(
        context, converted(context, each.input(0), links[0].convolution.input_dtype()), from);
    std::vector<Tensor> biases(links.size() - 1);
    for (std::size_t index = 0; index < biases.size(); ++index) {
      const std::size_t input = op.bias_input(index);
      if (!each.has(input)) continue;
      biases[index] = contiguous(context, each.input(input));
      links[index].finish.bias = data_of<float>(biases[index]);
    }
    epilogue.run(each, [&](const simd::Finish& finish) {
      links.back().finish = finish;
      if (!descends) return convolve_in_turn(context, links, x);
      const Interval lines{0, x.shape()[0] * links.back().height()};
      const int threads = context.threads.count();
      context.threads.parallel_for(threads, [&](int thread) {
        Descent(context, links, words_of(x)).provide(links.size() - 1, lines.part(thread, threads));
      });
    });
  };
}

template <bool descends>
Kernel build_links(const ops::ConvChain& op, Blueprint& blueprint) {
  ChainFilters filters;
  for (const ops::FusedConv& stage : op.stages)
    filters.push_back(pack_filters(blueprint, op.weights_input(filters.size()), stage.conv.group));
  return [filters](Call& call) { return prepare_chain(call, filters, descends); };
}

constexpr auto chain_algorithms = std::to_array<Algorithm<ops::ConvChain>>({
    {"line-by-line", has_several_stages, pays_to_descend, build_links<true>},
    {"layer-by-layer", nullptr, nullptr, build_links<false>},
});

Kernel build_chain(Blueprint& blueprint) {
  return build_from(chain_algorithms, blueprint.op<ops::ConvChain>(), blueprint);
}

}  // namespace

void add_convolution_chain_kernel(KernelRegistry& registry) {
  registry.add_built<ops::ConvChain>(build_chain, Engine::simd);
}

}  // namespace troupe::kernels::cpu
