#include "actors/devices/waiting.hpp"

#include "actors/devices/submission.hpp"

namespace troupe::actors {
namespace {

void see_through(Submission& submission) {
  const WorkPtr work = submission.finish();
  if (!work) return;
  submission.device().poller().await(*work).wait();
  if (const Failure failure = work->failure()) throw Error(*failure);
}

}  // namespace

Tensor download(const Tensor& tensor, GpuDevice& device, const kernels::Context& host) {
  const Gate::Pass pass = device.gate.enter();
  Submission submission(device, host, nullptr);
  Download arriving = submission.download(tensor);
  see_through(submission);
  return arriving.take(host.memory);
}

Tensor upload(const Tensor& tensor, GpuDevice& device, const kernels::Context& host) {
  const Gate::Pass pass = device.gate.enter();
  Submission submission(device, host, nullptr);
  Tensor target = submission.context().allocate(tensor.dtype(), tensor.shape());
  submission.upload(tensor, target);
  see_through(submission);
  return target;
}

}  // namespace troupe::actors
