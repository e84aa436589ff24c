// The kernels that make sparse tensors, and the simple ones that take them.

#include "troupe/ops/sparse.hpp"

#include <algorithm>

#include "graph/ops/data/views.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::kernels::cpu {
namespace {

void assemble_sparse(Call& call) {
  const Shape& shape = call.output_shape();
  call.set_output(0, call.has(2)
                         ? SparseTensor::csr(shape, call.input(0), call.input(1), call.input(2))
                         : SparseTensor::row_sparse(shape, call.input(0), call.input(1)));
}

void cast_storage(Call& call) {
  const Value& data = call.value(0);
  const Storage wanted = call.op<ops::CastStorage>().stype;
  BufferPool& memory = call.context().memory;
  if (storage_of(data.kind()) == wanted) return call.set_output(0, data);
  call.set_output(0, data.is_tensor() ? Value(sparsified(wanted, data.tensor(), memory))
                                      : densified(data.sparse(), memory));
}

void retain_rows(Call& call) {
  const SparseTensor& data = call.value(0).sparse();
  std::vector<std::int64_t> rows = to_integers(call.input(1));
  for (std::int64_t last = -1; const std::int64_t row : rows) {
    require(row > last && row < data.shape()[0],
            "indices holds {}, but must be strictly increasing, from 0 to below {}", row,
            data.shape()[0]);
    last = row;
  }
  if (data.indices().size() == 0) rows.clear();
  call.set_output(
      0, SparseAccess::trusted(data.shape(), picked_rows(call.context(), call.value(0), rows),
                               list_of(call.context(), rows)));
}

void look_up_rows(Call& call) {
  const Value& table = call.value(1);
  const std::int64_t count = call.inference().shape(1)[0];
  std::vector<std::int64_t> ids = to_integers(call.input(0));
  for (std::int64_t& id : ids) {
    require(table.is_tensor() || (id >= 0 && id < count),
            "id {} is outside the table, which accepts 0 to {}", id, count - 1);
    id = std::clamp<std::int64_t>(id, 0, count - 1);
  }
  call.set_output(0, picked_rows(call.context(), table, ids).reshape(call.output_shape()));
}

void scale_sparse(Call& call) {
  const std::size_t scalar = call.has(0) ? 0 : 1;
  const SparseTensor& x = call.value(1 - scalar).sparse();
  Tensor data = Arithmetic(call.context())(Formula::mul, x.data(), call.input(scalar));
  call.set_output(0, SparseAccess::trusted(x.shape(), std::move(data), x.indices(), x.indptr()));
}

void sparse_shape(Call& call) {
  const Shape dims = ir::reported_dims(call.op<ops::Shape>(), call.value(0).sparse().shape());
  call.set_output(0, list_of(call.context(), {dims.begin(), dims.end()}));
}

}  // namespace

void add_sparse_kernels(KernelRegistry& registry) {
  registry.add<ops::AssembleSparse>(assemble_sparse);
  registry.add<ops::CastStorage>(cast_storage);
  registry.add<ops::Embedding>(look_up_rows);
  registry.add<ops::SparseRetain>(retain_rows);
}

void add_sparse_overloads(KernelRegistry& registry) {
  registry.add<ops::Add>([](Call& call) {
    call.set_output(0, sum_of_rows(call.context(), call.take(0), call.take(1)));
  });
  registry.add<ops::Mul>(scale_sparse);
  registry.add<ops::Shape>(sparse_shape);
  registry.add<ops::Size>([](Call& call) {
    call.set_output(0, Tensor::scalar(call.value(0).sparse().shape().element_count()));
  });
}

}  // namespace troupe::kernels::cpu
