#include "actors/devices/waiting.hpp"

#include "actors/devices/submission.hpp"
#include "actors/scheduler/thread_pool.hpp"

namespace troupe::actors {
namespace {

class Sleeper final : public Listener {
 public:
  void wake() noexcept override {
    const std::scoped_lock lock(mutex_);
    is_awake_ = true;
    woken_.notify_one();
  }

  void sleep() {
    const ThreadPool::Blocking slot;
    std::unique_lock lock(mutex_);
    woken_.wait(lock, [&] { return is_awake_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_awake_ = false;
};

void see_through(Submission& submission) {
  const WorkPtr work = submission.finish();
  if (!work) return;
  wait_for(*work, submission.device());
  if (const Failure failure = work->failure()) throw Error(*failure);
}

}  // namespace

void wait_for(Work& work, GpuDevice& device) noexcept {
  Sleeper sleeper;
  if (device.poller().listen(work, sleeper)) sleeper.sleep();
}

Tensor download(const Tensor& tensor, GpuDevice& device, const kernels::Context& host) {
  Submission submission(device, host, nullptr);
  Download arriving = submission.download(tensor);
  see_through(submission);
  return arriving.take(host.memory);
}

Tensor upload(const Tensor& tensor, GpuDevice& device, const kernels::Context& host) {
  Submission submission(device, host, nullptr);
  Tensor target = submission.context().allocate(tensor.dtype(), tensor.shape());
  submission.upload(tensor, target);
  see_through(submission);
  return target;
}

}  // namespace troupe::actors
