#pragma once

// A message as a run of bytes: the length of its head, the head, and the elements of its tensors.
// The head starts with their dtypes and shapes, so that they can be read straight into place.

#include "actors/cluster/transport/protocol.hpp"
#include "messaging/tensor/buffer_pool.hpp"

namespace troupe::actors {

// The limits of one message.
inline constexpr std::size_t largest_head = std::size_t{64} << 20;
inline constexpr std::size_t most_tensors = std::size_t{1} << 20;
inline constexpr std::size_t most_tensor_bytes = std::size_t{16} << 30;

struct TensorLabel {
  DType dtype{};
  Shape shape;

  static auto fields(auto& self) { return std::tie(self.dtype, self.shape); }
};

/// A message on its way out. It holds the tensors, and does not copy them.
class Departure {
 public:
  /// Throws if the message is past a limit.
  explicit Departure(const protocol::Message& message);

  std::size_t bytes_left() const { return bytes_left_; }
  /// The next bytes, and at least one. They last until the next call.
  std::string_view take(std::size_t most);

 private:
  wire::Parcel parcel_;
  std::size_t bytes_left_ = 0;
  /// 0 for the head, and then each tensor's number plus one.
  std::size_t piece_ = 0;
  std::size_t offset_ = 0;
};

/// A message on its way in. Memory is taken only as bytes come, and for one tensor ahead.
class Arrival {
 public:
  /// Takes its own from the front of `bytes`, and says whether it is complete. Throws if it is past
  /// a limit.
  bool fill(std::string_view& bytes, BufferPool& pool);
  protocol::Message decode();

  /// Set if there was no memory for a tensor. An empty one is then in its place.
  std::optional<Error> shortage;

 private:
  bool fill_head(std::string_view& bytes);
  void begin_tensor(BufferPool& pool);

  wire::Parcel parcel_;
  /// Where the message's own fields start in the head, or 0 until that has come.
  std::size_t fields_start_ = 0;
  bool is_weight_ = false;
  std::vector<TensorLabel> labels_;
  /// The rest of the last tensor, which is dropped if `target_` is null.
  std::byte* target_ = nullptr;
  std::size_t missing_ = 0;
};

}  // namespace troupe::actors
