#pragma once

// Work on the rows of tensors that are row_sparse, or dense and contiguous.

#include <span>

#include "kernels/context.hpp"
#include "messaging/tensor/sparse.hpp"

namespace troupe::kernels::cpu {

/// A dense tensor of some rows, which must be in range. One that is not stored is zeros.
Tensor picked_rows(const Context& context, const Value& table, std::span<const std::int64_t> rows);

/// `target` with the rows that `changes` stores in place of its own. If nobody else holds it, only
/// those are written.
Value with_rows(const Context& context, Value target, const SparseTensor& changes);

/// For two of one shape, of which a dense one may have any strides. It is row_sparse if both are.
Value sum_of_rows(const Context& context, Value a, Value b);

Tensor list_of(const Context& context, std::span<const std::int64_t> numbers);

}  // namespace troupe::kernels::cpu
