#include "actors/cluster/client/resident_tensor.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/local_replay.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/value_access.hpp"

namespace troupe::actors {

Tensor ResidentTensor::make(std::shared_ptr<Cluster> cluster, std::shared_ptr<Claim> claim,
                            std::uint32_t number, const Shape& shape) {
  Resident resident{claim->holding, number, shape};
  const DType dtype = resident.holding->entries[number].dtype;
  std::unique_ptr<Buffer> buffer(
      new ResidentTensor(std::move(cluster), std::move(claim), std::move(resident)));
  return tensor_over(BufferRef(std::move(buffer)), dtype, shape, row_major(shape));
}

const ResidentTensor* ResidentTensor::of(const Value& value) {
  return static_cast<const ResidentTensor*>(resident_buffer(ValueAccess::tensor_or_null(value)));
}

const Tensor& ResidentTensor::fetch() const {
  const auto lock = wait_for_lock(mutex_);
  if (copy_) return copy_;
  const Gate::Pass pass = cluster->core.lock()->enter();
  try {
    return copy_ = read();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_worker) throw;
  }
  replay_locally(*cluster, resident.holding);
  return copy_ = read();
}

Tensor ResidentTensor::read() const {
  PlainCall call;
  call.inputs.resize(1);
  call.outputs.resize(1);
  call.residents = {resident};
  cluster->submit(call);
  call.wait();
  return call.outputs.front().tensor().contiguous();
}

Tensor ResidentTensor::corner(const Shape& shape) const {
  return make(cluster, claim, resident.number, shape);
}

}  // namespace troupe::actors
