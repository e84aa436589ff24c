#pragma once

#include "support/function_ref.hpp"
#include "support/input_file.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// Reads elements that lie in a file as they do in memory. The caller knows them to be there.
Tensor read_tensor(const InputFile& file, std::uint64_t offset, DType dtype, const Shape& shape);

/// The same, but a large, aligned tensor is a view of the file's pages, which are read when they
/// are touched and can be shared and evicted. It shows whatever the file holds then, and the file
/// must not shrink while the tensor lasts.
Tensor map_tensor(const InputFile& file, std::uint64_t offset, DType dtype, const Shape& shape);

/// Has `fill` write the bytes of `tensor`. Any that is not zero counts as a true boolean.
Tensor filled_with_bytes(Tensor tensor, FunctionRef<void(std::span<std::byte>)> fill);

}  // namespace troupe
