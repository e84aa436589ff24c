#pragma once

#include <mutex>
#include <troupe/generator.hpp>
#include <troupe/troupe.hpp>

namespace examples {

/// The assistant's side of one call: what it has been told, and what it says.
class Call : public std::enable_shared_from_this<Call> {
 public:
  /// `voice` turns each "sentence" into "samples" at `rate`. The call starts now.
  Call(std::string name, const troupe::Generator& chat, const troupe::Pipeline& voice, int rate);

  /// The caller has begun to speak, so the assistant falls silent. Returns the number of that turn.
  int interrupt();
  /// Answers what the caller said in that turn, unless another has begun since.
  void hear(int turn, const std::string& text);
  /// Waits for the last answer, and writes all that the caller was played into a WAV file.
  void hang_up(const std::filesystem::path& recording);

 private:
  void log(std::string_view speaker, std::string_view text) const;
  /// The place in the recording of this moment.
  std::size_t now() const;
  void play(int turn, const troupe::Delivery& delivery);

  const std::string name_;
  const troupe::Pipeline& voice_;
  const int rate_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();

  /// These are for `hear`, which is called in order.
  troupe::Conversation conversation_;
  std::string unanswered_;
  int answers_ = 0;

  std::mutex mutex_;
  int turn_ = 0;
  std::optional<troupe::Reply> reply_;
  std::optional<troupe::PipelineStream> speech_;
  /// On the call's timeline. What lies past `now` has not been heard yet.
  std::vector<float> recording_;
};

}  // namespace examples
