#include "kernels/cache.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/copy.hpp"
#include "kernels/offload.hpp"

namespace troupe::kernels {
namespace {

using Writes = std::span<const CacheWrite>;

class CacheBuffer final : public Buffer {
 public:
  /// The cache before the last write, which differs only in what that changed.
  struct Previous {
    Tensor cache;
    std::vector<CacheWrite> writes;
  };

  /// Without an axis it has no room, and must not write to `storage`.
  CacheBuffer(Tensor storage, std::optional<std::size_t> axis, std::int64_t length)
      : Buffer(data_of(storage), 0, Ownership::cache, storage.device()),
        storage_(std::move(storage)),
        axis_(axis),
        used_(length) {}

  /// Null unless `cache` is the first part of one that grows along `axis`.
  static CacheBuffer* of(const Tensor& cache, std::size_t axis) {
    if (!kernels::is_cache(cache)) return nullptr;
    auto* const buffer = static_cast<CacheBuffer*>(buffer_of(cache).get());
    const Tensor& whole = buffer->storage_;
    if (buffer->axis_ != axis || data_of(cache) != data_of(whole) ||
        cache.dtype() != whole.dtype() || cache.strides() != whole.strides()) {
      return nullptr;
    }
    Shape shape = cache.shape();
    shape[axis] = whole.shape()[axis];
    return shape == whole.shape() ? buffer : nullptr;
  }

  /// Takes the right to write from the end of `cache` up to `length`, or with `anywhere`, before it
  /// too. It fails if there is no room, or if someone else could see a change.
  bool claim(const Tensor& cache, std::size_t axis, std::int64_t length, bool anywhere) {
    if (length > storage_.shape()[axis]) return false;
    const Tensor::Body& body = *TensorAccess::body(cache);
    if (is_on_host(cache) && body.references.load(std::memory_order_acquire) == 1 &&
        body.buffer.is_unique()) {
      used_ = length;
    } else if (std::int64_t end = cache.shape()[axis];
               anywhere || !used_.compare_exchange_strong(end, length)) {
      return false;
    }
    exchange_previous({});
    return true;
  }

  const Tensor& storage() const { return storage_; }

  Previous exchange_previous(Previous fresh) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(previous_, std::move(fresh));
  }

 private:
  const Tensor storage_;
  const std::optional<std::size_t> axis_;
  std::atomic<std::int64_t> used_;
  std::mutex mutex_;
  Previous previous_;
};

class LentCache final : public Buffer {
 public:
  explicit LentCache(Tensor cache)
      : Buffer(data_of(cache), 0, Ownership::borrowed), cache_(std::move(cache)) {}

  const std::byte* in_order(const Tensor& view) const override {
    if (data_of(view) != data() || view.size() != cache_.size()) return nullptr;
    std::call_once(is_copied_, [&] { copy_ = clone(cache_); });
    return data_of(copy_);
  }

 private:
  const Tensor cache_;
  mutable std::once_flag is_copied_;
  mutable Tensor copy_;
};

Tensor over(std::unique_ptr<Buffer> buffer, const Tensor& like) {
  return tensor_over(BufferRef(std::move(buffer)), like.dtype(), like.shape(), like.strides());
}

/// Room for `length` positions. That of a cache doubles, so that appending takes constant time.
Tensor make_room(const Context& context, const Tensor& past, std::size_t axis,
                 std::int64_t length) {
  Shape shape = past.shape();
  shape[axis] = length;
  if (!is_cache(past)) return context.allocate(past.dtype(), shape);
  Tensor storage;
  if (const std::int64_t before = past.shape()[axis]; length > before) {
    Shape roomy = shape;
    roomy[axis] = std::max({2 * before, length + length / 4, std::int64_t{16}});
    // Short caches then have only a few sizes, and can take over each other's memory.
    if (roomy.element_count() < 1 << 20) roomy[axis] = (roomy[axis] + 63) / 64 * 64;
    try {
      storage = context.allocate(past.dtype(), roomy);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
    }
  }
  if (!storage) storage = context.allocate(past.dtype(), shape);
  return over(std::make_unique<CacheBuffer>(storage, axis, length),
              narrow(storage, axis, 0, length));
}

Tensor region(const Tensor& of, std::size_t axis, const CacheWrite& write, std::int64_t start) {
  const Tensor positions = narrow(of, axis, start, write.count);
  return write.item == CacheWrite::all_items ? positions : narrow(positions, 0, write.item, 1);
}

/// A tensor of `length` positions that starts as `past` does, and that the caller may write to.
///
/// A stream keeps its state until a step has succeeded, so a step that overwrites positions never
/// has the only handle. It then takes turns between two buffers, and repeats only the last write.
Tensor writable_copy(const Context& context, const Tensor& past, std::size_t axis,
                     std::int64_t length) {
  const std::int64_t before = past.shape()[axis];
  if (CacheBuffer* const buffer = CacheBuffer::of(past, axis)) {
    const auto [older, writes] = buffer->exchange_previous({});
    const auto is_in_past = [&](const CacheWrite& write) {
      return write.start + write.count <= before;
    };
    if (older && older.shape()[axis] <= before && std::ranges::all_of(writes, is_in_past) &&
        CacheBuffer::of(older, axis)->claim(older, axis, length, true)) {
      Tensor fresh = narrow(older, axis, 0, length);
      const auto repeat = [&](const CacheWrite& write) {
        copy(context, region(past, axis, write, write.start),
             region(fresh, axis, write, write.start));
      };
      repeat({CacheWrite::all_items, older.shape()[axis], before - older.shape()[axis]});
      std::ranges::for_each(writes, repeat);
      return fresh;
    }
  }
  Tensor fresh = make_room(context, past, axis, length);
  copy(context, past, narrow(fresh, axis, 0, before));
  return fresh;
}

}  // namespace

Tensor start_cache(const Tensor& tensor) {
  return is_cache(tensor) ? tensor
                          : over(std::make_unique<CacheBuffer>(tensor, std::nullopt, 0), tensor);
}

const BufferRef& owner_of(const Tensor& tensor) {
  const BufferRef& own = buffer_of(tensor);
  return is_cache(tensor) ? buffer_of(static_cast<const CacheBuffer*>(own.get())->storage()) : own;
}

Tensor open_cache(const Context& context, const Tensor& past, std::size_t axis, std::int64_t length,
                  Writes writes) {
  const std::int64_t before = past.shape()[axis];
  const bool overwrites =
      std::ranges::any_of(writes, [&](const CacheWrite& write) { return write.start < before; });
  CacheBuffer* const buffer = CacheBuffer::of(past, axis);
  const bool is_in_place = buffer != nullptr ? buffer->claim(past, axis, length, overwrites)
                                             : length == before && past.is_contiguous() &&
                                                   is_on_host(past) && is_sole_owner(past);
  Tensor present =
      is_in_place ? narrow(past, axis, 0, length) : writable_copy(context, past, axis, length);
  if (context.offload != nullptr) context.offload->write(present);

  const bool fills_the_rest = writes.size() == 1 && writes[0].item == CacheWrite::all_items &&
                              writes[0].start <= before &&
                              writes[0].start + writes[0].count == length;
  if (length > before && !fills_the_rest)
    clear(context, narrow(present, axis, before, length - before));

  if (!is_in_place && overwrites && buffer != nullptr && is_on_host(past)) {
    if (CacheBuffer* const fresh = CacheBuffer::of(present, axis))
      fresh->exchange_previous({past, {writes.begin(), writes.end()}});
  }
  return present;
}

Tensor write_to_cache(const Context& context, const Tensor& past, std::size_t axis,
                      std::int64_t length, const Tensor& update, Writes writes) {
  Tensor present = open_cache(context, past, axis, length, writes);
  for (const CacheWrite& write : writes)
    copy(context, region(update, axis, write, write.from),
         region(present, axis, write, write.start));
  return present;
}

Tensor lend_cache(const Tensor& cache) { return over(std::make_unique<LentCache>(cache), cache); }

}  // namespace troupe::kernels
