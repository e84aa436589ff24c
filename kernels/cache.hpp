#pragma once

// Tensors that grow along one axis without being copied, as a decoder's keys and values do.
//
// A cache is a view of the first part of a larger buffer. Whoever first appends to it claims the
// unused end and sends on a longer view, so nothing changes that anyone can see. A second appender
// copies. Only a loop or a stream starts a cache, since a tensor for the application is contiguous.
//
// On an accelerator, commands may still be reading a tensor that nobody holds. So there a cache is
// written in place only beyond its end.

#include <cstdint>
#include <span>

#include "kernels/context.hpp"

namespace troupe::kernels {

inline bool is_cache(const Tensor& tensor) {
  return buffer_of(tensor) && buffer_of(tensor)->is_cache();
}

/// The buffer that owns the tensor's memory, which for a cache is not its own.
const BufferRef& owner_of(const Tensor& tensor);

/// The same elements as a cache, without a copy. What is written from it has room to grow.
Tensor start_cache(const Tensor& tensor);

/// Some positions of an update, and where in the cache they go.
struct CacheWrite {
  static constexpr std::int64_t all_items = -1;

  /// Along the first axis.
  std::int64_t item;
  std::int64_t start;
  std::int64_t count;
  /// The first position in the update.
  std::int64_t from = 0;
};

/// `past`, filled up with zeros to `length` along `axis`, and with `writes` made from `update`,
/// which has its dtype. The result is a cache if `past` is one, and then takes time only for what
/// is written. `past` is overwritten if the caller's handle is the only one.
Tensor write_to_cache(const Context& context, const Tensor& past, std::size_t axis,
                      std::int64_t length, const Tensor& update,
                      std::span<const CacheWrite> writes);

/// The same, but the caller is to make the writes.
Tensor open_cache(const Context& context, const Tensor& past, std::size_t axis, std::int64_t length,
                  std::span<const CacheWrite> writes);

/// A cache for the application, which may read its `values`. They are put in order when it does.
Tensor lend_cache(const Tensor& cache);

}  // namespace troupe::kernels
