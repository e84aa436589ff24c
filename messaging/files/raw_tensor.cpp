#include "messaging/files/raw_tensor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe {

Tensor read_tensor(const InputFile& file, std::uint64_t offset, DType dtype, const Shape& shape) {
  return filled_with_bytes(Tensor::uninitialized(dtype, shape),
                           [&](std::span<std::byte> bytes) { file.read(offset, bytes); });
}

Tensor map_tensor(const InputFile& file, std::uint64_t offset, DType dtype, const Shape& shape) {
  // A process has only so many mappings, and small tensors would use them up.
  constexpr std::size_t least_mapped_bytes = std::size_t{1} << 20;
  const std::size_t size = byte_size(dtype, shape.element_count());
  if (size < least_mapped_bytes || dtype == DType::boolean ||
      offset % std::max<std::size_t>(byte_width(dtype), 1) != 0) {
    return filled_with_bytes(Tensor::uninitialized(dtype, shape), [&](std::span<std::byte> bytes) {
      file.read_unchecked(offset, bytes);
    });
  }
  // Reading the last byte fails if the file is too short, where touching its page would crash.
  std::byte last{};
  file.read_unchecked(offset + size - 1, {&last, 1});
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* const pages = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, file.descriptor(),
                           static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) {
    fail(ErrorCode::io, "cannot read {}: {}", file.path().string(),
         std::generic_category().message(errno));
  }
  std::shared_ptr<void> mapping(pages,
                                [length = lead + size](void* first) { munmap(first, length); });
  return tensor_over(borrow_buffer(static_cast<std::byte*>(pages) + lead, std::move(mapping)),
                     dtype, shape, row_major(shape));
}

Tensor filled_with_bytes(Tensor tensor, FunctionRef<void(std::span<std::byte>)> fill) {
  const std::span<std::byte> bytes = tensor.edit_bytes();
  fill(bytes);
  if (tensor.dtype() == DType::boolean) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(byte != std::byte{0});
  }
  return tensor;
}

}  // namespace troupe
