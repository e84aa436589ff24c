#pragma once

#include <deque>
#include <troupe/troupe.hpp>

namespace examples {

/// Gathers a stream's chunks into utterances.
///
/// It takes "chunk", which ends with Silero's chunk of samples, and "speech", its chance of being
/// speech. It emits "samples", at most 30 seconds of them, and their "start" and "end" in seconds.
class Utterances final : public troupe::StreamProcessor {
 public:
  void process(const troupe::Item& item, troupe::Emitter& out) override;
  void flush(troupe::Emitter& out) override;

  /// Whether an utterance is under way, and is too long for a click or a cough.
  bool has_speech() const;

 private:
  struct Chunk {
    troupe::Tensor samples;
    float speech;
  };

  bool has_speech_in_first(std::size_t count) const;
  /// Emits the first `count` chunks, unless there is too little speech in them, and forgets them.
  void emit_first(std::size_t count, troupe::Emitter& out);
  void forget_first(std::size_t count);

  std::deque<Chunk> chunks_;
  /// How many came before those.
  std::size_t passed_ = 0;
  bool is_speaking_ = false;
  /// How many of the last chunks were silent.
  std::size_t silence_ = 0;
};

}  // namespace examples
