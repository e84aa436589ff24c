#include "troupe/tensor.hpp"

#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/spare_tensors.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"
#include "troupe/value.hpp"

namespace troupe {
namespace {

const Tensor::Body& checked(const Tensor::Body* body) {
  if (body == nullptr) [[unlikely]]
    fail(ErrorCode::invalid_argument, "the tensor is null");
  return *body;
}

void require_dtype(const Tensor& tensor, DType wanted) {
  require(tensor.dtype() == wanted, "the tensor holds {}, not {}", tensor.dtype(), wanted);
}

std::size_t raw_size(const Tensor& tensor) {
  require(tensor.dtype() != DType::string, "a tensor of strings has no raw bytes");
  return byte_size(tensor.dtype(), tensor.size());
}

}  // namespace

Tensor Tensor::uninitialized(DType dtype, const Shape& shape) {
  return allocate(BufferPool::uncached(), dtype, shape);
}

Tensor Tensor::zeros(DType dtype, const Shape& shape) {
  Tensor tensor = uninitialized(dtype, shape);
  if (dtype != DType::string) std::ranges::fill(tensor.edit_bytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::as_scalar() const {
  require(size() == 1, "item needs one element, but the tensor is {}{}", dtype(), shape());
  return reshape({});
}

Tensor Tensor::sized_for(DType dtype, const Shape& shape, std::size_t count) {
  require(std::cmp_equal(shape.element_count(), count), "{} values cannot fill the shape {}", count,
          shape);
  return uninitialized(dtype, shape);
}

Tensor Tensor::wrap(DType dtype, const Shape& shape, const void* data,
                    std::shared_ptr<const void> owner) {
  require(shape.element_count() >= 0, "a tensor cannot have the shape {}", shape);
  return wrap(dtype, shape, row_major(shape), data, std::move(owner));
}

Tensor Tensor::wrap(DType dtype, const Shape& shape, const Strides& strides, const void* data,
                    std::shared_ptr<const void> owner) {
  return wrap(Device(), dtype, shape, strides, data, std::move(owner));
}

Tensor Tensor::wrap(Device device, DType dtype, const Shape& shape, const Strides& strides,
                    const void* data, std::shared_ptr<const void> owner) {
  require(device.kind != Device::Kind::worker, "cannot wrap memory on a worker");
  device = memory_of(device);
  if (device != Device()) require_accelerated(dtype, device);
  require(dtypes::all.contains(dtype), "a tensor needs a dtype");
  require(shape.is_static(), "a tensor cannot have the shape {}", shape);
  require(strides.rank() == shape.rank(), "the shape {} needs {} strides, but got {}", shape,
          shape.rank(), strides.rank());
  require(data != nullptr || shape.element_count() == 0, "cannot wrap a null pointer");
  const std::size_t alignment =
      std::clamp<std::size_t>(byte_width(dtype) / (dtypes::complex.contains(dtype) ? 2 : 1), 1, 8);
  require(reinterpret_cast<std::uintptr_t>(data) % alignment == 0,
          "memory for {} must be aligned to {} bytes", dtype, alignment);

  Tensor tensor = tensor_over(borrow_buffer(data, std::move(owner), device), dtype, shape, strides);
  require(tensor.is_contiguous() || !dtypes::packed.contains(dtype),
          "a tensor of {} must be contiguous", dtype);
  return tensor;
}

Tensor::Tensor(const Tensor& other) noexcept : body_(other.body_) {
  if (body_ != nullptr) body_->references.fetch_add(1, std::memory_order_relaxed);
}

void Tensor::release() noexcept {
  if (body_->references.load(std::memory_order_acquire) == 1 ||
      body_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    spares::discard(body_);
  }
}

DType Tensor::dtype() const { return checked(body_).dtype; }
const Shape& Tensor::shape() const { return checked(body_).shape; }
const Strides& Tensor::strides() const { return checked(body_).strides; }
std::int64_t Tensor::size() const { return checked(body_).size; }
bool Tensor::is_contiguous() const { return checked(body_).contiguous; }
Device Tensor::device() const { return checked(body_).buffer ? body_->buffer->device() : Device{}; }

const void* Tensor::address() const {
  return resident_buffer(*this) != nullptr ? data_of(fetched(*this)) : checked(body_).data;
}

const void* Tensor::readable(DType dtype) const {
  require_dtype(*this, dtype);
  if (!is_on_host(*this)) {
    const Tensor copy = fetched(*this);
    require_on_host(copy);
    return data_of(copy);
  }
  if (body_->contiguous) return body_->data;
  const std::byte* const copy = body_->buffer->in_order(*this);
  require(copy != nullptr, "the tensor's elements are strided; read its contiguous() instead");
  return copy;
}

void* Tensor::writable(DType dtype) {
  require_dtype(*this, dtype);
  if (!is_on_host(*this)) require_on_host(*this = fetched(*this));
  if (!body_->contiguous || !is_sole_owner(*this)) *this = clone(*this);
  return body_->data;
}

std::span<const std::byte> Tensor::bytes() const {
  return {static_cast<const std::byte*>(readable(dtype())), raw_size(*this)};
}

std::span<std::byte> Tensor::edit_bytes() {
  const std::size_t count = raw_size(*this);
  return {static_cast<std::byte*>(writable(dtype())), count};
}

Tensor Tensor::contiguous() const {
  if (resident_buffer(*this) != nullptr) return fetched(*this);
  return is_contiguous() ? *this : clone(*this);
}

Tensor Tensor::reshape(const Shape& shape) const {
  require(shape.is_static() && shape.element_count() == size(), "cannot reshape {} to {}",
          this->shape(), shape);
  if (resident_buffer(*this) != nullptr) return fetched(*this).reshape(shape);
  if (const auto same_elements = reshaped_strides(this->shape(), strides(), shape)) {
    return view(*this, shape, *same_elements);
  }
  return view(clone(*this), shape, row_major(shape));
}

Tensor Tensor::narrow(std::size_t axis, std::int64_t start, std::int64_t length) const {
  require(axis < rank() && start >= 0 && length >= 0 && length <= shape()[axis] - start,
          "{} has no {} positions from {} along axis {}", shape(), length, start, axis);
  require(!dtypes::packed.contains(dtype()), "a tensor of {} must be contiguous", dtype());
  const ResidentBuffer* const resident = resident_buffer(*this);
  if (resident == nullptr || start > 0) return troupe::narrow(fetched(*this), axis, start, length);
  Shape corner = shape();
  corner[axis] = length;
  return resident->corner(corner);
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  require_on_host(fetched(*this));
  const Tensor source = contiguous();
  Tensor result = uninitialized(dtype, shape());
  convert(source, result, 0, size());
  return result;
}

bool operator==(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (dtypes::packed.contains(a.dtype())) return a.cast(DType::float32) == b.cast(DType::float32);
  if (a.dtype() == DType::string) {
    return std::ranges::equal(a.contiguous().values<std::string>(),
                              b.contiguous().values<std::string>());
  }
  return std::ranges::equal(a.contiguous().bytes(), b.contiguous().bytes());
}

std::string to_string(const Tensor& tensor) {
  if (!tensor) return "null";
  const Type type = Type::of(tensor);
  if (!is_on_host(tensor)) return fmt::format("{} on {}", type, to_string(tensor.device()));
  if (dtypes::complex.contains(tensor.dtype())) return to_string(type);

  const Shape shown{std::min<std::int64_t>(tensor.size(), 8)};
  const Tensor texts = view(tensor.contiguous(), shown, {1}).cast(DType::string);
  const auto show = [&](const std::string& text) {
    return tensor.dtype() == DType::string ? in_quotes(text) : text;
  };
  return fmt::format("{} {{{}{}}}", type, comma_separated(texts.values<std::string>(), show),
                     texts.size() < tensor.size() ? ", ..." : "");
}

}  // namespace troupe
