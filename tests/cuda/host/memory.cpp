// Each block has pages of its own, between two that fault. It starts as NaN, and so does the rest
// of its pages, which must not change. Where the CPU has protection keys, the host cannot touch it.

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include "tests/cuda/host/device.hpp"

namespace troupe::test::host {
namespace {

constexpr std::size_t page = 4096;
constexpr std::size_t block_alignment = 256;
constexpr std::byte poison{0xFF};

std::size_t rounded_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

class Memory {
 public:
  static Memory& get() {
    static Memory& memory = *new Memory;
    return memory;
  }

  /// Null if there is no room.
  void* allocate(std::size_t bytes, bool is_pinned) {
    const std::size_t size = rounded_up(bytes, page);
    void* const mapped =
        mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    const std::span pages(static_cast<std::byte*>(mapped) + page, size);
    demand(pkey_mprotect(pages.data(), size, PROT_READ | PROT_WRITE, is_pinned ? -1 : key) == 0,
           "there are too many blocks of memory");
    const OnDevice device;
    if (!is_dry()) std::ranges::fill(pages, poison);
    const std::span block = pages.last(rounded_up(bytes, block_alignment));
    blocks_[block.data()] = {pages, bytes};
    return block.data();
  }

  void release(void* memory) {
    const OnDevice device;
    const auto found = blocks_.extract(static_cast<std::byte*>(memory));
    demand(!found.empty(), "memory was freed that is no block");
    const auto [pages, bytes] = found.mapped();
    const std::size_t start = found.key() - pages.data();
    const auto is_intact = [](std::span<const std::byte> canary) {
      return is_dry() || std::cmp_equal(std::ranges::count(canary, poison), canary.size());
    };
    if (!is_intact(pages.first(start)) || !is_intact(pages.subspan(start + bytes)))
      violation(fmt::format("a command wrote outside a block of {} bytes", bytes));
    munmap(pages.data() - page, pages.size() + 2 * page);
  }

  bool holds(const std::byte* first, std::size_t bytes) const {
    const OnDevice device;
    auto block = blocks_.upper_bound(first);
    if (block == blocks_.begin()) return false;
    --block;
    return first + bytes <= block->first + block->second.bytes;
  }

  std::recursive_mutex mutex;
  /// -1 if there are no protection keys.
  const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);

 private:
  struct Block {
    std::span<std::byte> pages;
    std::size_t bytes;
  };

  std::map<const std::byte*, Block> blocks_;
};

cudaError_t allocate(void** memory, std::size_t bytes, bool is_pinned) {
  *memory = Memory::get().allocate(bytes, is_pinned);
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

}  // namespace

OnDevice::OnDevice() : lock_(Memory::get().mutex) {
  if (const int key = Memory::get().key; key >= 0) {
    rights_before_ = pkey_get(key);
    pkey_set(key, 0);
  }
}

OnDevice::~OnDevice() {
  if (const int key = Memory::get().key; key >= 0) pkey_set(key, rights_before_);
}

void demand_reachable(const void* first, std::size_t bytes, std::string_view what) {
  if (!Memory::get().holds(static_cast<const std::byte*>(first), bytes))
    violation(fmt::format("{} reaches outside the device's memory", what));
}

extern "C" {

cudaError_t cudaHostAlloc(void** pHost, std::size_t size, unsigned /*flags*/) {
  tally("host calls");
  return allocate(pHost, size, true);
}

cudaError_t cudaFreeHost(void* ptr) { return Memory::get().release(ptr), cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** ptr, std::size_t size, cudaMemPool_t /*pool*/,
                                    cudaStream_t stream) {
  Stream::of(stream).refuse_capture("an allocation");
  return allocate(ptr, size, false);
}

cudaError_t cudaFreeAsync(void* devPtr, cudaStream_t hStream) {
  Stream::of(hStream).refuse_capture("a free");
  return Memory::get().release(devPtr), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  Stream::of(stream).submit("copies", [=] {
    // From pageable memory, the real call would wait for the device.
    demand_reachable(src, count, "a copy's source");
    demand_reachable(dst, count, "a copy's target");
    std::memcpy(dst, src, count);
  });
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* memPool, const cudaMemPoolProps* /*properties*/) {
  *memPool = reinterpret_cast<cudaMemPool_t>(&Memory::get());
  return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*name*/,
                                    void* /*value*/) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, std::size_t /*kept*/) { return cudaSuccess; }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*pool*/) { return cudaSuccess; }

}  // extern "C"
}  // namespace troupe::test::host
