#pragma once

#include "generation/sampler.hpp"

namespace troupe::generation {

struct Step {
  /// With none, the loop ends.
  Ids tokens{};
  /// How a worker is to choose the token after them, if it is to.
  std::optional<Sampling> sampling{};
};

/// Steers one run of the loop. It gets the logits that follow the tokens of each step, and gives
/// the next step.
using Driver = std::function<Step(const Logits& logits)>;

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
    /// The dtype of the loop's state, which need not be that in which it is held.
    DType carried = empty.dtype();
  };

  /// How a run begins.
  struct Start {
    Step step;
    /// It begins afresh if this has no caches.
    DecoderState state{};
    /// The tokens of that state.
    std::span<const std::int64_t> history{};
    Inputs encoder_inputs{};
    /// Unless it is 0, a GPU gives the driver only so many of the likeliest tokens.
    std::size_t candidates = 0;
    /// Whether workers send the driver the logits.
    bool needs_logits = false;
    /// Whether the caches are the outputs.
    bool keeps_caches = false;
  };

  DecodingLoop(const Runtime& runtime, const Networks& networks, const Configuration& configuration,
               const CompileOptions& options);

  Pending start(Driver driver, Start start, const RequestOptions& options) const;

  /// The state after only its first `length` tokens, without a copy. It needs `can_rewind`.
  DecoderState rewound(const DecoderState& state, std::size_t length) const;
  bool can_rewind() const;
  /// Of the caches for so many tokens.
  std::size_t bytes_for(std::size_t tokens) const;

  const Model& model() const { return model_; }

  /// The caches then stay there, and the last worker chooses the tokens.
  bool is_on_workers() const { return is_on_workers_; }
  bool has_encoder() const { return has_encoder_; }
  /// Whether a prompt may follow a state.
  bool resumes() const { return resumes_; }
  /// How many of a prompt's tokens to give to one step, if `wanted` would be best.
  std::size_t piece_for(std::size_t wanted) const;

 private:
  /// Some exports have a mask that is wrong for several tokens after a cache, or quantise a step's
  /// tokens together. This tries whether cutting a short prompt changes the caches.
  bool can_cut_prompts() const;
  Inputs inputs_for(Driver driver, Start start) const;
  /// Has workers keep the caches, and time the nodes on one token after `context` others.
  CompileOptions for_workers(CompileOptions options, std::size_t context) const;

  std::vector<Cache> caches_;
  bool is_on_workers_;
  Model model_;
  bool has_encoder_;
  bool takes_single_tokens_;
  bool resumes_;
};

}  // namespace troupe::generation
