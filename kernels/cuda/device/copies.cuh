#pragma once

#include "kernels/cuda/device/numbers.cuh"

namespace troupe::kernels::cuda::device {

/// Copies the piece of `bytes` that starts at `first`.
inline void copy_piece(const uint8* source, uint8* target, Int first, Int bytes) {
  constexpr Int size = CopyArguments::piece;
  using Piece = Pack<uint32, size / sizeof(uint32)>;
  const bool is_aligned =
      (reinterpret_cast<uint64>(source) | reinterpret_cast<uint64>(target)) % size == 0;
  if (is_aligned && first + size <= bytes) {
    *reinterpret_cast<Piece*>(target + first) = *reinterpret_cast<const Piece*>(source + first);
    return;
  }
  for (Int at = first; at < first + size && at < bytes; ++at) target[at] = source[at];
}

inline void copy_spans(const CopyArguments& arguments) {
  const Int thread = thread_number();
  int own = 0;
  while (own < arguments.count && arguments.spans[own].end <= thread) ++own;
  if (own == arguments.count) return;
  const CopyArguments::Span& span = arguments.spans[own];
  const Int before = own > 0 ? arguments.spans[own - 1].end : 0;
  copy_piece(span.source, span.target, (thread - before) * CopyArguments::piece, span.bytes);
}

template <bool into_table>
void move_row(const TableArguments& arguments) {
  uint8* const place = arguments.table + arguments.counters->done * arguments.bytes;
  copy_piece(into_table ? arguments.row : place, into_table ? place : arguments.row,
             thread_number() * CopyArguments::piece, arguments.bytes);
}

}  // namespace troupe::kernels::cuda::device
