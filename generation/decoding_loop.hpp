#pragma once

#include "generation/sampler.hpp"

namespace troupe::generation {

/// Steers one run of the loop. It gets the logits that follow the tokens of each step, and gives
/// the tokens for the next step, or none to end the loop.
using Driver = std::function<Ids(const Logits& logits)>;

/// A decoder's caches, and how many tokens they are for.
struct DecoderState {
  std::vector<Tensor> caches;
  std::size_t length = 0;
};

/// One `while_loop` around a decoder, whose caches are the loop's states. It knows the decoder only
/// by the names that exporters give to inputs and outputs.
class DecodingLoop {
 public:
  /// What a cache is like.
  struct Cache {
    std::string name;
    Tensor empty;
    /// That of positions. A cache of a fixed size has none.
    std::optional<std::size_t> axis;
  };

  DecodingLoop(const Runtime& runtime, const Networks& networks, const Configuration& configuration,
               const CompileOptions& options);

  /// Starts from `state`, or afresh if that has no caches. With `keeps_caches` they are the
  /// outputs. Unless `candidates` is 0, a GPU gives the driver only so many of the likeliest
  /// tokens.
  Pending start(Driver driver, std::size_t candidates, const Ids& tokens, const DecoderState& state,
                Inputs encoder_inputs, bool keeps_caches, const RequestOptions& options) const;

  /// The state after only its first `length` tokens, without a copy. It needs `can_rewind`.
  DecoderState rewound(const DecoderState& state, std::size_t length) const;
  bool can_rewind() const;
  /// Of the caches for so many tokens.
  std::size_t bytes_for(std::size_t tokens) const;

  const Model& model() const { return model_; }

  bool has_encoder() const { return has_encoder_; }
  /// Whether a prompt may follow a state.
  bool resumes() const { return resumes_; }
  /// How many of a prompt's tokens to give to one step, if `wanted` would be best.
  std::size_t piece_for(std::size_t wanted) const;

 private:
  /// Some exports have a mask that is wrong for several tokens after a cache, or quantise a step's
  /// tokens together. This tries whether cutting a short prompt changes the caches.
  bool can_cut_prompts() const;

  std::vector<Cache> caches_;
  Model model_;
  bool has_encoder_;
  bool takes_single_tokens_;
  bool resumes_;
};

}  // namespace troupe::generation
