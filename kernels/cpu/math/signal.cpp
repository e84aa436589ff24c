#include "graph/ops/math/signal.hpp"

#include <bit>
#include <complex>
#include <kissfft/kissfft.hh>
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

/// KISS FFT takes quadratic time over a larger prime factor, and then cannot be shared by threads.
bool has_only_small_factors(std::size_t length) {
  for (const std::size_t factor : {2, 3, 5}) {
    while (length > 1 && length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// The forward transform of one length. Where that has a large prime factor, it is a convolution
/// with a chirp at a length that has none, as Bluestein found.
class Fourier {
 public:
  explicit Fourier(std::size_t length) : size_(size_for(length)), kiss_(size_, false) {
    if (size_ == length) return;
    Spectrum taps(size_);
    for (std::size_t at = 0; at < length; ++at) {
      // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no length is near enough to overflow.
      const auto part = static_cast<double>(at * at % (2 * length));
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * part / static_cast<double>(length)));
      taps[at] = taps[(size_ - at) % size_] = std::conj(chirp_.back()) / static_cast<double>(size_);
    }
    transform(taps, filter_);
  }

  /// It uses `values` up.
  void operator()(Spectrum& values, Spectrum& bins) const {
    if (chirp_.empty()) return transform(values, bins);
    for (std::size_t at = 0; at < chirp_.size(); ++at) values[at] *= chirp_[at];
    values.resize(size_);
    transform(values, bins);
    for (std::size_t at = 0; at < size_; ++at) values[at] = std::conj(bins[at] * filter_[at]);
    transform(values, bins);
    bins.resize(chirp_.size());
    for (std::size_t at = 0; at < bins.size(); ++at) bins[at] = std::conj(bins[at]) * chirp_[at];
  }

 private:
  static std::size_t size_for(std::size_t length) {
    std::size_t size = has_only_small_factors(length) ? length : 2 * length;
    while (!has_only_small_factors(size)) ++size;
    return size;
  }

  void transform(const Spectrum& values, Spectrum& bins) const {
    bins.resize(size_);
    if (size_ == 1) bins = values;
    if (size_ > 1) kiss_.transform(values.data(), bins.data());
  }

  std::size_t size_;
  kissfft<double> kiss_;
  Spectrum chirp_;
  Spectrum filter_;
};

/// The first and middle bins of a real signal are real, but unless its length is a power of two,
/// rounding may be left in their imaginary parts. Its sign would decide whether an exported atan2
/// gives a negative bin the phase -pi, or pi as PyTorch does. That asks for a part above zero, so
/// this leaves one that is tiny.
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
    const bool settles = !op.inverse && x.shape().back() == 1 &&
                         !std::has_single_bit(static_cast<std::size_t>(length));
    const auto transform_lines = [&](std::int64_t first, std::int64_t last) {
      for (Spectrum values, bins; first < last; ++first) {
        values.resize(length);
        read_line(SignalLine(x, axis, first), op, values);
        fourier(values, bins);
        if (settles) settle_real_bins(bins);
        const SignalLine target(y, axis, first);
        for (std::int64_t at = 0; at < target.length; ++at)
          target.set(at, op.inverse ? std::conj(bins[at]) / static_cast<double>(length) : bins[at]);
      }
    };
    each.context().for_ranges(y.size() / y.shape()[axis] / y.shape().back(), 200 * length,
                              transform_lines);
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
