#include "actors/devices/submitter.hpp"

#include "kernels/copy.hpp"
#include "messaging/tensor/dtypes.hpp"

namespace troupe::actors {

const kernels::Context& Submitter::context_for(DType dtype) const {
  return dtypes::accelerated.contains(dtype) ? context() : host_;
}

Tensor Submitter::place(const Tensor& tensor) const {
  if (!submission_) return tensor;
  const Submission::Piece piece(*submission_);
  return submission_->upload(tensor);
}

Value Submitter::for_application(const Value& value) const {
  if (!value.is_tensor() || value.tensor().device().kind != Device::Kind::cuda)
    return kernels::for_application(host_, value);
  const Submission::Piece piece(*submission_);
  return kernels::for_application(context(), value);
}

void Submitter::open_queue(std::span<const Value> inputs) {
  if (!lent_) lent_ = submission_->device().accelerator().make_queue();
  for (const Value& input : inputs) submission_->read(input);
  submission_->queue();
}

void Submitter::rejoin_streams(std::span<const Value> inputs,
                               std::span<const Tensor> written) const {
  for (const Value& input : inputs) submission_->read(input);
  for (const Tensor& target : written) {
    if (target) submission_->write(target);
  }
  submission_->queue().wait_for(*lent_->mark());
}

}  // namespace troupe::actors
