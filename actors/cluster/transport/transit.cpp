#include "actors/cluster/transport/transit.hpp"

#include <cstring>

#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

using HeadLength = std::uint32_t;

void check_head(std::size_t size) {
  require(size <= largest_head,
          "a message has {} bytes of strings and structure, but at most {} can be sent", size,
          largest_head);
}

std::size_t checked_bytes(const std::vector<TensorLabel>& labels) {
  std::size_t total = 0;
  for (const auto& [dtype, shape] : labels) {
    require(dtype != DType::undefined && dtype != DType::string && shape.is_static(),
            "a tensor cannot be sent as {}", Type{dtype, shape});
    total += byte_size(dtype, shape.element_count());
    require(total <= most_tensor_bytes,
            "a message has {} bytes of tensors, but at most {} can be sent", total,
            most_tensor_bytes);
  }
  return total;
}

void check_tensor_count(std::size_t count) {
  require(count <= most_tensors, "a message has {} tensors, but at most {} can be sent", count,
          most_tensors);
}

std::string_view take_front(std::string_view& bytes, std::size_t most) {
  const std::string_view front = bytes.substr(0, most);
  bytes.remove_prefix(front.size());
  return front;
}

}  // namespace

Departure::Departure(const protocol::Message& message) {
  wire::Writer fields;
  fields(message);
  std::vector<TensorLabel> labels;
  check_tensor_count(fields.parcel.tensors.size());
  for (const Tensor& tensor : fields.parcel.tensors)
    labels.push_back({tensor.dtype(), tensor.shape()});

  wire::Writer preface;
  preface(HeadLength(), std::holds_alternative<protocol::Weight>(message), labels);
  parcel_ = {std::move(preface.parcel.head) + fields.parcel.head, std::move(fields.parcel.tensors)};
  check_head(parcel_.head.size());
  const auto length = static_cast<HeadLength>(parcel_.head.size());
  std::memcpy(parcel_.head.data(), &length, sizeof length);
  bytes_left_ = length + checked_bytes(labels);
}

std::string_view Departure::take(std::size_t most) {
  for (;; ++piece_, offset_ = 0) {
    std::string_view whole = parcel_.head;
    if (piece_ > 0) {
      const std::span<const std::byte> elements = parcel_.tensors[piece_ - 1].bytes();
      whole = {reinterpret_cast<const char*>(elements.data()), elements.size()};
    }
    const std::string_view next = whole.substr(offset_, most);
    offset_ += next.size();
    bytes_left_ -= next.size();
    if (!next.empty()) return next;
  }
}

bool Arrival::fill(std::string_view& bytes, BufferPool& pool) {
  if (fields_start_ == 0 && !fill_head(bytes)) return false;
  for (;;) {
    const std::string_view piece = take_front(bytes, missing_);
    missing_ -= piece.size();
    if (target_ != nullptr && !piece.empty()) {
      std::memcpy(target_, piece.data(), piece.size());
      target_ += piece.size();
    }
    if (missing_ > 0) return false;
    if (parcel_.tensors.size() == labels_.size()) return true;
    // Weights outlast requests, so their blocks are not for the pool to keep.
    begin_tensor(is_weight_ ? BufferPool::uncached() : pool);
  }
}

bool Arrival::fill_head(std::string_view& bytes) {
  std::string& head = parcel_.head;
  const auto reaches = [&](std::size_t size) {
    if (head.size() < size) head += take_front(bytes, size - head.size());
    return head.size() >= size;
  };
  if (!reaches(sizeof(HeadLength))) return false;
  const auto length = wire::Reader(head).next<HeadLength>();
  check_head(length);
  if (!reaches(length)) return false;

  wire::Reader read(std::string_view(head).substr(sizeof length));
  read(is_weight_);
  const std::size_t count = read.next_length();
  check_tensor_count(count);
  while (labels_.size() < count) read(labels_.emplace_back());
  checked_bytes(labels_);
  fields_start_ = head.size() - read.unread().size();
  return true;
}

void Arrival::begin_tensor(BufferPool& pool) {
  const auto& [dtype, shape] = labels_[parcel_.tensors.size()];
  missing_ = byte_size(dtype, shape.element_count());
  try {
    target_ = data_of(parcel_.tensors.emplace_back(allocate(pool, dtype, shape)));
  } catch (const Error& error) {
    shortage = error;
    target_ = nullptr;
    parcel_.tensors.push_back(Tensor::zeros(dtype, {0}));
  }
}

protocol::Message Arrival::decode() {
  wire::Reader read(std::string_view(parcel_.head).substr(fields_start_), parcel_.tensors);
  auto message = read.next<protocol::Message>();
  read.require_end();
  return message;
}

}  // namespace troupe::actors
