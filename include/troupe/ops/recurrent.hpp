#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

// Recurrent layers.
namespace troupe::ops {

/// The attributes that the layers share.
struct Recurrence {
  enum class Direction : std::uint8_t { forward, reverse, bidirectional };

  /// Only a check: the weights give the size.
  std::optional<std::int64_t> hidden_size{};
  Direction direction = Direction::forward;
  /// Whether the batch is the first axis of inputs and outputs, rather than the second.
  bool layout = false;
  /// ONNX's names, for each direction in turn. Empty for the layer's usual ones.
  std::vector<std::string> activations{};
  /// Each activation that takes such a number takes the next.
  std::vector<float> activation_alpha{};
  std::vector<float> activation_beta{};
  float clip = std::numeric_limits<float>::infinity();
};

struct GRU {
  Recurrence recurrence{};
  bool linear_before_reset = false;
};
struct LSTM {
  Recurrence recurrence{};
  bool input_forget = false;
};
struct RNN {
  Recurrence recurrence{};
};

}  // namespace troupe::ops
