// The public face of a recording, and the walk back through its history.

#include <ranges>

#include "actors/imperative/recorder.hpp"
#include "actors/imperative/tracing.hpp"
#include "troupe/ops.hpp"

namespace troupe {
namespace {

using actors::History;

void require_plain_calls(std::string_view what) {
  require(actors::Recorder::current() == nullptr && actors::Tracing::current() == nullptr,
          "{} cannot be called inside a recording or a body of control flow", what);
}

void require_like(const Array& array, const actors::Likeness& model, std::string_view what,
                  std::size_t index) {
  const Type type{array.dtype(), array.shape()};
  require(type == model.type(), "{} {} is {}, but must be {}", what, index, type, model.type());
}

}  // namespace

struct Recording::Saved {
  struct End {
    History::Slot slot;
    actors::Likeness likeness;
  };

  /// The gradient of each argument, or null for zeros. Nothing is computed for one not `wanted`.
  Arrays pull_back(const Arrays& output_gradients, const std::vector<bool>& wanted) const {
    require_plain_calls("a recording's gradient");
    require(output_gradients.empty() || output_gradients.size() == outputs.size(),
            "there are {} output gradients for {} outputs", output_gradients.size(),
            outputs.size());
    Arrays totals(history.slot_count);
    const std::vector<bool> matters = find_what_matters(wanted);
    const auto add = [&](History::Slot slot, const Array& term) {
      if (slot && term && matters[*slot])
        totals[*slot] = totals[*slot] ? totals[*slot] + term : term;
    };
    for (std::size_t index = 0; const auto& [slot, likeness] : outputs) {
      if (!output_gradients.empty()) {
        require_like(output_gradients[index], likeness, "output gradient", index);
        add(slot, output_gradients[index]);
      } else if (slot) {
        add(slot, likeness.filled_with(1));
      }
      ++index;
    }
    for (const History::Entry& entry : std::views::reverse(history.entries)) {
      Arrays seeds;
      for (const History::Slot slot : entry.outputs) {
        seeds.push_back(slot ? std::exchange(totals[*slot], {}) : Array());
      }
      if (std::ranges::none_of(seeds, &Array::operator bool)) continue;
      for (std::size_t index = 0; const Array& term : entry.pull_back(seeds)) {
        add(entry.inputs[index++], term);
      }
    }
    Arrays gradients;
    for (const End& argument : arguments) gradients.push_back(totals[argument.slot.value_or(0)]);
    return gradients;
  }

  /// For each slot, whether it depends on a wanted argument.
  std::vector<bool> find_what_matters(const std::vector<bool>& wanted) const {
    std::vector<bool> matters(history.slot_count);
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index]) matters[arguments[index].slot.value_or(0)] = true;
    }
    const auto does_matter = [&](History::Slot slot) { return slot && matters[*slot]; };
    for (const History::Entry& entry : history.entries) {
      if (std::ranges::none_of(entry.inputs, does_matter)) continue;
      for (const History::Slot slot : entry.outputs) {
        if (slot) matters[*slot] = true;
      }
    }
    return matters;
  }

  std::vector<End> arguments;
  std::vector<End> outputs;
  History history;
};

Recording record(const Arrays& arguments, const std::function<Arrays()>& calls) {
  require_plain_calls("record");
  require(calls != nullptr, "record is given no function");
  const auto saved = std::make_shared<Recording::Saved>();
  actors::Recorder recorder;
  for (const Array& argument : arguments) {
    require(is_floating(argument.dtype()), "argument {} is of {}, but only floats have gradients",
            saved->arguments.size(), argument.dtype());
    saved->arguments.push_back({recorder.follow(argument), actors::Likeness(argument)});
  }
  Recording recording;
  recording.outputs_ = calls();
  for (const Array& output : recording.outputs_) {
    saved->outputs.push_back({recorder.slot_of(output), actors::Likeness(output)});
  }
  saved->history = std::move(recorder.history);
  recording.saved_ = saved;
  return recording;
}

Arrays Recording::gradients(const Arrays& output_gradients) const {
  require(saved_ != nullptr, "the recording is empty");
  Arrays gradients =
      saved_->pull_back(output_gradients, std::vector(saved_->arguments.size(), true));
  for (std::size_t index = 0; Array& gradient : gradients) {
    // Each is an array of its own, even if it is just an output gradient.
    gradient =
        gradient ? actors::snapshot(gradient) : saved_->arguments[index].likeness.filled_with(0);
    ++index;
  }
  return gradients;
}

void Recording::backward(const Arrays& output_gradients,
                         const std::vector<GradientTarget>& targets) const {
  require(saved_ != nullptr, "the recording is empty");
  require(targets.size() == saved_->arguments.size(), "there are {} gradients for {} arguments",
          targets.size(), saved_->arguments.size());
  std::vector<bool> wanted;
  for (const auto& [array, request] : targets) {
    require(request != WriteRequest::inplace, "only the runtime may choose inplace");
    if (request != WriteRequest::null) {
      require_like(array, saved_->arguments[wanted.size()].likeness, "gradient", wanted.size());
    }
    wanted.push_back(request != WriteRequest::null);
  }
  Arrays gradients = saved_->pull_back(output_gradients, wanted);
  for (Array& gradient : gradients) {
    if (gradient) gradient = actors::snapshot(gradient);
  }
  for (std::size_t index = 0; index < targets.size(); ++index) {
    const auto& [target, request] = targets[index];
    Array value = gradients[index];
    if (request == WriteRequest::null || (request == WriteRequest::add && !value)) continue;
    if (!value) value = saved_->arguments[index].likeness.filled_with(0);
    if (value.storage() != target.storage()) {
      value = invoke(ops::CastStorage{target.storage()}, actors::dense(value));
    }
    if (request == WriteRequest::add) value = target + value;
    invoke_into({&target, 1}, ops::Identity{}, {&value, 1});
  }
}

}  // namespace troupe
