#pragma once

// What the host passes to the generated kernels. NVRTC reads this too, and has no standard library.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace troupe::kernels::cuda::device {

using Int = long long;

inline constexpr int most_axes = 12;
inline constexpr int most_map_inputs = 7;
inline constexpr int warp_size = 32;

/// Laid out like `kernels::Fault`.
struct Fault {
  unsigned long long raised;
  Int value;
  Int axis;
};

/// How a map reads an input.
enum class Access : unsigned char {
  /// Neighbours along the innermost axis, in one load.
  packed,
  /// One element, for all of a thread's.
  single,
  /// A value that came with the launch.
  immediate,
  /// Not an element, but its offset.
  position,
};

struct MapOperand {
  union {
    void* data;
    unsigned char immediate[8];
  };
  Int strides[most_axes];
};

/// Axes go from the innermost outwards, and the first is measured in packs.
struct MapArguments {
  Int threads;
  Int lengths[most_axes];
  MapOperand target;
  MapOperand inputs[most_map_inputs];
  Fault* fault;
};

/// Tuples of indices pick slices of `whole`, which lie one after another in `slices`.
struct SliceArguments {
  void* whole;
  void* slices;
  const void* indices;
  Int threads;
  Int threads_per_slice;
  Int slices_per_batch;
  /// Whether every batch has the same tuples.
  bool shares_indices;
  /// The axes that a tuple points into.
  Int first_axis;
  Int coordinates;
  Int lengths[most_axes];
  Fault* fault;
};

/// For contiguous rows. All but `x` and `y` may be null.
struct RowArguments {
  const void* x;
  void* y;
  Int rows;
  Int length;
  const void* scale;
  const void* bias;
  void* means;
  void* inverse_deviations;
  float epsilon;
};

struct WindowAxis {
  Int input = 1;
  Int output = 1;
  Int kernel = 1;
  Int stride = 1;
  Int dilation = 1;
  Int pad_before = 0;
  Int pad_after = 0;
};

/// Every tensor is dense and has its channels innermost. A pool has no weights or groups.
struct WindowArguments {
  const void* x;
  const void* weights;
  void* y;
  Int threads;
  Int input_channels;
  Int output_channels;
  Int groups;
  Int items;
  WindowAxis axes[3];
};

}  // namespace troupe::kernels::cuda::device

// NOLINTEND(modernize-avoid-c-arrays)
