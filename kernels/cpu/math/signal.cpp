#include "graph/ops/math/signal.hpp"

#include <bit>
#include <complex>
#include <limits>
#include <numbers>

#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"
#include "troupe/ops/signal.hpp"

namespace troupe::kernels::cpu {
namespace {

using Complex = std::complex<double>;
using Spectrum = std::vector<Complex>;

/// The forward transform of one length. Unless that is a power of two, it is a convolution with a
/// chirp, as Bluestein found.
class Fourier {
 public:
  explicit Fourier(std::size_t length) {
    const std::size_t size = std::has_single_bit(length) ? length : std::bit_ceil(2 * length);
    for (std::size_t at = 0; at < size / 2; ++at) roots_.push_back(turn(at, size));
    if (size == length) return;
    filter_.resize(size);
    for (std::size_t at = 0; at < length; ++at) {
      // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no length is near enough to overflow.
      chirp_.push_back(turn(at * at % (2 * length), 2 * length));
      filter_[at] = filter_[(size - at) % size] =
          std::conj(chirp_.back()) / static_cast<double>(size);
    }
    in_halves(filter_);
  }

  bool has_chirp() const { return !chirp_.empty(); }

  void operator()(Spectrum& values) const {
    if (!has_chirp()) return in_halves(values);
    for (std::size_t at = 0; at < chirp_.size(); ++at) values[at] *= chirp_[at];
    values.resize(filter_.size());
    in_halves(values);
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = std::conj(values[at] * filter_[at]);
    in_halves(values);
    values.resize(chirp_.size());
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = std::conj(values[at]) * chirp_[at];
  }

 private:
  static Complex turn(std::size_t part, std::size_t whole) {
    return std::polar(
        1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole));
  }

  void in_halves(Spectrum& values) const {
    const std::size_t size = values.size();
    for (std::size_t at = 1, mirror = 0; at < size; ++at) {
      mirror ^= size - (size >> (std::countr_zero(at) + 1U));
      if (at < mirror) std::swap(values[at], values[mirror]);
    }
    for (std::size_t half = 1; half < size; half *= 2) {
      const std::size_t step = size / (2 * half);
      for (std::size_t start = 0; start < size; start += 2 * half) {
        for (std::size_t at = start; at < start + half; ++at) {
          const Complex odd = values[at + half] * roots_[(at - start) * step];
          values[at + half] = values[at] - odd;
          values[at] += odd;
        }
      }
    }
  }

  Spectrum roots_;
  Spectrum chirp_;
  Spectrum filter_;
};

/// The first and middle bins of a real signal are real, but a chirp leaves rounding in their
/// imaginary parts. Its sign would decide whether an exported atan2 gives a negative bin the phase
/// -pi, or pi as PyTorch does. That asks for a part above zero, so this leaves one that is tiny.
void settle_real_bins(Spectrum& bins) {
  const auto settle = [](Complex& bin) {
    bin.imag(bin.real() < 0 ? -bin.real() * std::numeric_limits<double>::epsilon() : 0);
  };
  settle(bins.front());
  if (bins.size() % 2 == 0) settle(bins[bins.size() / 2]);
}

/// One of the lines along an axis of a contiguous tensor of real or complex numbers.
class SignalLine {
 public:
  SignalLine(const Tensor& tensor, std::size_t axis, std::int64_t number)
      : length(tensor.shape()[axis]),
        parts_(tensor.shape().back()),
        step_(tensor.shape().slice(axis + 1).element_count()),
        first_(data_of<double>(tensor) + number * parts_ / step_ * length * step_ +
               number * parts_ % step_) {}

  Complex get(std::int64_t at) const {
    return at < length ? Complex(first_[at * step_], parts_ == 2 ? first_[at * step_ + 1] : 0) : 0;
  }
  void set(std::int64_t at, Complex value) const {
    first_[at * step_] = value.real();
    if (parts_ == 2) first_[at * step_ + 1] = value.imag();
  }

  const std::int64_t length;

 private:
  std::int64_t parts_;
  std::int64_t step_;
  double* first_;
};

/// The inverse is the conjugate of the transform of the conjugate.
void read_line(const SignalLine& source, const ops::DFT& op, Spectrum& values) {
  const std::int64_t length = std::ssize(values);
  for (std::int64_t at = 0; at < length; ++at) {
    const bool is_mirrored = op.inverse && op.onesided && 2 * at > length;
    values[at] = is_mirrored  ? source.get(length - at)
                 : op.inverse ? std::conj(source.get(at))
                              : source.get(at);
  }
}

Step prepare_transform(Call& call) {
  const ir::Transform transform = ir::transform_of(call.inference()).value_or(ir::Transform{});
  return [axis = transform.axis, length = transform.length, op = call.op<ops::DFT>(),
          fourier = Fourier(transform.length)](Call& each) {
    const Tensor x = converted(each.context(), each.input(0), DType::float64);
    const Tensor y = each.context().allocate(DType::float64, each.output_shape());
    const bool settles = !op.inverse && x.shape().back() == 1 && fourier.has_chirp();
    const auto transform_line = [&](std::int64_t number, Spectrum& values) {
      const SignalLine target(y, axis, number);
      read_line(SignalLine(x, axis, number), op, values);
      fourier(values);
      if (settles) settle_real_bins(values);
      for (std::int64_t at = 0; at < target.length; ++at) {
        target.set(at,
                   op.inverse ? std::conj(values[at]) / static_cast<double>(length) : values[at]);
      }
    };
    each.context().for_ranges(y.size() / y.shape()[axis] / y.shape().back(), 200 * length,
                              [&](std::int64_t first, std::int64_t last) {
                                for (Spectrum values(length); first < last; ++first)
                                  transform_line(first, values);
                              });
    each.set_output(0, y);
  };
}

void make_mel_filters(Call& call) {
  const auto number = [&](std::size_t input) { return to_doubles(call.input(input)).front(); };
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  require(number(3) >= 0 && number(3) <= number(4) && number(4) <= number(2),
          "the edges are {} and {} Hz, but must ascend from 0 to the sample rate", number(3),
          number(4));
  const Tensor y = call.context().allocate(DType::float64, call.output_shape());
  const std::int64_t bands = y.shape()[1];
  const auto edge = [&](std::int64_t index) {
    const double pitch =
        std::lerp(mel(number(3)), mel(number(4)), static_cast<double>(index) / (number(0) + 2));
    return std::floor((number(1) + 1) * 700 * (std::pow(10, pitch / 2595) - 1) / number(2));
  };
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::array corners{edge(band), edge(band + 1), edge(band + 2)};
    for (std::int64_t bin = 0; bin < y.shape()[0]; ++bin) {
      const double gap = static_cast<double>(bin) - corners[1];
      const double reach = corners[gap < 0 ? 0 : 2] - corners[1];
      data_of<double>(y)[bin * bands + band] = gap == 0                          ? 1
                                               : std::abs(gap) < std::abs(reach) ? 1 - gap / reach
                                                                                 : 0;
    }
  }
  call.set_output(0, y);
}

}  // namespace

void add_signal_kernels(KernelRegistry& registry) {
  registry.add_prepared<ops::DFT>(prepare_transform);
  registry.add<ops::MelWeightMatrix>(make_mel_filters);
}

}  // namespace troupe::kernels::cpu
