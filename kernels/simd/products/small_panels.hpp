#pragma once

// Panels whose weights have fewer bits than a float32. As with `multiply_panels`, each sum is taken
// in one order, whichever other rows and columns are in the call.

#include <cstdint>

#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu::simd {

/// How the weights of a panel lie, in words of 32 bits.
///
/// 16-bit floats lie as [depth, column]. Codes lie as [block, word, column]. In each block, a
/// column has its codes, with the first in the lowest bits of a word. Then come its scale, and
/// perhaps how far its zero is above the middle code, each as a float.
struct PanelFormat {
  enum class Kind : std::uint8_t { float32, float16, bfloat16, codes4, codes8 };

  bool has_codes() const { return kind >= Kind::codes4; }
  int code_bits() const { return kind == Kind::codes4 ? 4 : 8; }
  std::int64_t code_words() const { return block * code_bits() / 32; }
  std::int64_t block_words() const { return code_words() + (has_zeros ? 2 : 1); }

  Kind kind = Kind::float32;
  /// How many codes share a scale. It is a multiple of 8.
  std::int64_t block = 0;
  bool has_zeros = false;
};

struct SmallPanels {
  const float* words;
  /// From one panel to the next.
  std::int64_t panel_words;
  PanelFormat format;
};

/// `rows @ matrix`, for rows of one segment. With a few rows, the weights are decoded in registers.
/// With more, each slab is decoded once into `room`, which is aligned and holds `slab_floats`.
void multiply_decoding(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                       const Finish& finish, float* room);

/// Whether this CPU multiplies such codes by bytes faster than by floats.
bool multiplies_bytes(const PanelFormat& format);
/// How many words a block of activations takes once it is rounded to bytes.
inline std::int64_t rounded_block_words(const PanelFormat& format) { return format.block / 4 + 3; }
/// Rounds whole blocks of activations to int8, each with a scale of its own.
void round_to_bytes(const float* x, std::int64_t blocks, const PanelFormat& format, float* words);
/// `rows @ matrix`, for rows of one segment of such words.
void multiply_bytes(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                    const Finish& finish);

}  // namespace troupe::kernels::cpu::simd
