#include "actors/devices/submission.hpp"

#include "actors/devices/backlog.hpp"
#include "actors/devices/device_buffer.hpp"
#include "kernels/cache.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

DeviceBuffer& own(const BufferRef& buffer) { return static_cast<DeviceBuffer&>(*buffer.get()); }

std::size_t bytes_in(const Tensor& tensor) { return byte_size(tensor.dtype(), tensor.size()); }

}  // namespace

Submission::Submission(GpuDevice& device, const kernels::Context& host, Backlog* backlog)
    : device_(device),
      context_{host.threads, host.memory, host.precision, this},
      backlog_(backlog) {}

void Submission::read(const Value& value) {
  if (!value.is_tensor() || is_on_host(value.tensor())) return;
  const BufferRef& buffer = kernels::owner_of(value.tensor());
  const DeviceBuffer* const ours = DeviceBuffer::of(buffer, device_);
  (ours != nullptr ? read_ : held_).push_back(buffer);
  const WorkPtr cause = ours != nullptr ? ours->ready() : nullptr;
  if (!cause || (cause->is_done() && !cause->failure())) return;
  if (work_) order_after(*cause);
  causes_.push_back(cause);
}

void Submission::write(const Tensor& target) {
  read(target);
  const BufferRef& buffer = kernels::owner_of(target);
  if (DeviceBuffer::of(buffer, device_) != nullptr) written_.push_back(buffer);
}

void Submission::share(FunctionRef<void()> body) {
  const Piece piece(*this);
  body();
  causes_.clear();
}

void Submission::order_after(const Work& cause) {
  if (&cause.stream != &work_->stream) cause.precede(*work_->stream.queue);
}

kernels::Queue& Submission::queue() {
  if (!work_) {
    work_ = std::make_shared<Work>(device_.choose_stream(causes_));
    work_->stream.mutex.lock();
    for (const WorkPtr& cause : causes_) order_after(*cause);
  }
  return *work_->stream.queue;
}

BufferRef Submission::allocate(std::size_t bytes) {
  if (bytes == 0) return BufferRef(std::make_unique<DeviceBuffer>(device_, nullptr, 0));
  queue();
  BufferRef& fresh = written_.emplace_back();
  return fresh = BufferRef(std::make_unique<DeviceBuffer>(device_, &work_->stream, bytes));
}

void Submission::copy(const Tensor& source, const Tensor& target) {
  // The target's earlier work comes first, and so does its failure.
  write(target);
  read(source);
  queue().copy(source, target);
}

void Submission::copy_all(std::vector<kernels::Copy> copies) {
  std::erase_if(copies, [](const kernels::Copy& each) { return each.target.size() == 0; });
  for (const auto& [source, target] : copies) {
    write(target);
    read(source);
  }
  if (!copies.empty()) queue().copy_all(copies);
}

std::vector<Tensor> Submission::duplicate_all(std::span<const Tensor> tensors) {
  std::vector<Tensor> results(tensors.begin(), tensors.end());
  std::vector<kernels::Copy> copies;
  for (Tensor& each : results) {
    if (is_on_host(each)) continue;
    const Shape& shape = each.shape();
    copies.push_back(
        {each, context_.allocate(each.dtype(), shape, kernels::layout_like(shape, each))});
    each = copies.back().target;
  }
  copy_all(std::move(copies));
  return results;
}

Tensor Submission::upload(const Tensor& tensor) {
  const Tensor target = context_.allocate(tensor.dtype(), tensor.shape(),
                                          kernels::layout_like(tensor.shape(), tensor));
  upload(tensor, target);
  return target;
}

void Submission::upload(const Tensor& source, const Tensor& target) {
  if (target.size() == 0) return;
  const Tensor staged = tensor_over(held_.emplace_back(device_.pinned().allocate(bytes_in(target))),
                                    target.dtype(), target.shape(), target.strides());
  kernels::copy({context_.threads, context_.memory}, source, staged);
  write(target);
  queue().transfer(data_of(staged), data_of(target), bytes_in(target));
}

Download Submission::download(const Tensor& source) {
  const Shape& shape = source.shape();
  if (source.size() == 0) return Download(Tensor::zeros(source.dtype(), shape));
  read(source);
  const Tensor dense = kernels::contiguous(context_, source);
  const BufferRef& staging = held_.emplace_back(device_.pinned().allocate(bytes_in(dense)));
  queue().transfer(data_of(dense), staging->data(), bytes_in(dense));
  return Download(tensor_over(staging, source.dtype(), shape, row_major(shape)));
}

void Submission::watch(FaultWatch watch) {
  watch.fault() = {};
  watches_.push_back(std::move(watch));
}

kernels::Fault* Submission::watch(Explain explain) {
  watch({blame, std::move(explain), device_.pinned().allocate(sizeof(kernels::Fault))});
  return &watches_.back().fault();
}

WorkPtr Submission::finish() noexcept {
  WorkPtr work = std::move(work_);
  if (work) {
    DeviceStream& stream = work->stream;
    const std::scoped_lock lock(std::adopt_lock, stream.mutex);
    try {
      work->marker_ = stream.queue->mark();
    } catch (...) {
      work->failure_ = current_failure();
    }
    work->number = stream.open_end = ++stream.length;
    work->causes_.swap(causes_);
    work->watches_.swap(watches_);
    work->held_.swap(held_);
    std::erase_if(written_, [](const BufferRef& buffer) { return !buffer; });
    for (const BufferRef& buffer : read_) own(buffer).add_use(work);
    for (const BufferRef& buffer : written_) {
      own(buffer).add_use(work);
      own(buffer).set_ready(work);
    }
    device_.poller().add(work);
  }
  if (backlog_ != nullptr) backlog_->add(work);
  causes_.clear();
  watches_.clear();
  held_.clear();
  read_.clear();
  written_.clear();
  return work;
}

}  // namespace troupe::actors
