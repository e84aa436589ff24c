#pragma once

// Vector functions that need the whole of a row: sums, softmax and normalisation. A result `y` may
// lie where `x` does.

#include <cstdint>

namespace troupe::kernels::cpu::simd {

float sum(const float* row, std::int64_t length);

/// `y = softmax(x)`, but for a division by the sum that it returns.
float exponentiate(const float* x, float* y, std::int64_t length);
void scale(float* row, std::int64_t length, float factor);
void log_softmax(const float* x, float* y, std::int64_t length);

/// `(x - mean) * factor` has a variance of about 1.
struct Standard {
  float mean;
  float factor;
};
/// Unless it `centres`, the mean is taken to be 0.
Standard standard_of(const float* x, std::int64_t length, float epsilon, bool centres);
/// `y = (x - mean) * factor * scale + bias`, with an element of each for every one of `x`. `bias`
/// may be null.
void standardise(const float* x, float* y, std::int64_t length, Standard standard,
                 const float* scale, const float* bias);
/// `y = (x - mean) * factor + bias`
void standardise_evenly(const float* x, float* y, std::int64_t length, Standard standard,
                        float bias);

struct Lines {
  const float* first;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t length;
};
/// Gives each line's largest magnitude, where NaN counts as infinity.
void find_peaks(const Lines& lines, float* peaks);
/// Across the lines, for each position in them. The result is laid out as they are.
void log_softmax_across(const Lines& lines, float* y);
/// Gives one line.
void add_up(const Lines& lines, float* sums);

}  // namespace troupe::kernels::cpu::simd
