#include "actors/training/checkpoint.hpp"

#include <charconv>
#include <limits>

#include "messaging/files/safetensors.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

constexpr std::string_view version_key = "troupe_checkpoint";
constexpr int checkpoint_version = 1;

const std::string& note_in(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  require(found != metadata.end(), "its metadata lacks {}", in_quotes(key));
  return found->second;
}

/// One that is not negative.
template <class Number>
Number number_in(const Metadata& metadata, std::string_view key) {
  const std::string& text = note_in(metadata, key);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && *end == '\0' && text.front() != '-' &&
              number < std::numeric_limits<
                           std::conditional_t<std::is_signed_v<Number>, Number, double>>::max(),
          "its {} cannot be {}", key, in_quotes(text));
  return number;
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  write_safetensors(path, {checkpoint.tensors,
                           {{std::string(version_key), fmt::to_string(checkpoint_version)},
                            {"optimizer", checkpoint.optimizer},
                            {"steps", fmt::to_string(checkpoint.steps)},
                            {"seed", fmt::to_string(checkpoint.seed)},
                            {"learning_rate", fmt::to_string(checkpoint.learning_rate)}}});
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const Checkpoint& like) try {
  SafetensorsFile file(path);
  const Metadata& notes = file.metadata;
  if (const int version = number_in<int>(notes, version_key); version != checkpoint_version) {
    fail(ErrorCode::unsupported, "it is in version {} of the format, but only {} is known", version,
         checkpoint_version);
  }
  Checkpoint found{note_in(notes, "optimizer"),
                   number_in<std::int64_t>(notes, "steps"),
                   number_in<std::uint64_t>(notes, "seed"),
                   number_in<float>(notes, "learning_rate"),
                   {}};
  require(found.optimizer == like.optimizer, "its optimiser is {}, but the trainer's is {}",
          in_quotes(found.optimizer), in_quotes(like.optimizer));

  std::vector<SafetensorsFile::Entry> entries;
  for (const auto& [name, value] : like.tensors) {
    const auto entry = file.entries.extract(name);
    require(!entry.empty(), "it lacks the tensor {}", in_quotes(name));
    const Type type{entries.emplace_back(entry.mapped()).dtype, entry.mapped().shape};
    require(type == Type::of(value), "tensor {} is {}, but must be {}", in_quotes(name), type,
            Type::of(value));
  }
  if (!file.entries.empty()) {
    fail(ErrorCode::invalid_argument, "it has the tensor {}, which the trainer lacks",
         in_quotes(file.entries.begin()->first));
  }
  for (const auto& [name, value] : like.tensors) {
    found.tensors.add(name, file.read(entries[found.tensors.size()]));
  }
  return found;
} catch (...) {
  fail_to_read(path, "a checkpoint");
}

}  // namespace troupe::actors
