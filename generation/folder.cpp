#include "generation/folder.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "text/files.hpp"
#include "text/refuse.hpp"

namespace troupe::generation {
namespace {

namespace fs = std::filesystem;
using text::Json;
using text::member;
using text::refuse;

/// Objects in which a setting may stand. The first that has it counts.
class Settings {
 public:
  explicit Settings(std::vector<const Json*> objects) : objects_(std::move(objects)) {}

  /// Each architecture has its own name for the same thing.
  template <class T, class... Names>
  std::optional<T> find(Names... names) const {
    for (const Json* const object : objects_) {
      for (const char* const name : {names...}) {
        try {
          if (const std::optional<T> value = read<T>(member(*object, name))) return value;
        } catch (const Json::exception& error) {
          refuse(ErrorCode::invalid_model, "\"{}\" is faulty: {}", name, error.what());
        }
      }
    }
    return std::nullopt;
  }

  template <class... Names>
  std::int64_t size(Names... names) const {
    constexpr std::int64_t largest = 1 << 30;
    const std::int64_t value = find<std::int64_t>(names...).value_or(0);
    if (value < 0 || value > largest) {
      refuse(ErrorCode::invalid_model, "\"{}\" is {}, but must be from 0 to {}",
             *std::begin({names...}), value, largest);
    }
    return value;
  }

 private:
  template <class T>
  static std::optional<T> read(const Json& value) {
    if constexpr (std::same_as<T, Ids>) {
      if (value.is_number()) return Ids{value.get<std::int64_t>()};
    }
    return value.is_null() ? std::nullopt : std::optional(value.get<T>());
  }

  std::vector<const Json*> objects_;
};

Sampling sampling_of(const Settings& settings) {
  Sampling sampling{.repetition_penalty = settings.find<double>("repetition_penalty").value_or(1)};
  // Without this, exporters write values for the rest that nobody chose.
  if (!settings.find<bool>("do_sample").value_or(false)) return sampling;
  sampling.temperature = settings.find<double>("temperature").value_or(1);
  sampling.top_k = settings.size("top_k");
  sampling.top_p = settings.find<double>("top_p").value_or(1);
  sampling.min_p = settings.find<double>("min_p").value_or(0);
  return sampling;
}

std::map<std::size_t, std::int64_t> forced_tokens(const Settings& settings) {
  std::map<std::size_t, std::int64_t> forced;
  if (const auto token = settings.find<std::int64_t>("forced_bos_token_id")) forced[1] = *token;
  using Pairs = std::vector<std::pair<std::size_t, Json>>;
  for (const auto& [position, token] :
       settings.find<Pairs>("forced_decoder_ids").value_or(Pairs())) {
    if (token.is_number_integer()) forced[position] = token;
  }
  return forced;
}

std::vector<std::string> onnx_files_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code unknown;
  for (fs::directory_iterator entry(folder, unknown); entry != fs::directory_iterator();
       entry.increment(unknown)) {
    if (entry->path().extension() == ".onnx") names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

Configuration::Configuration(const fs::path& folder) {
  if (std::error_code unknown; !is_directory(folder, unknown))
    refuse(ErrorCode::io, "{} is not a folder", folder.string());
  const Json own = text::read_settings(folder / "generation_config.json");
  const Json genai = text::read_settings(folder / "genai_config.json");
  const Json general = text::read_settings(folder / "config.json");
  if (genai.empty() && general.empty())
    refuse(ErrorCode::io, "{} has no config.json and no genai_config.json", folder.string());
  const Json& decoder = member(member(genai, "model"), "decoder");
  const Settings all({&own, &member(genai, "search"), &member(genai, "model"), &decoder,
                      &member(general, "text_config"), &member(general, "decoder"), &general});
  try {
    if (const std::int64_t length =
            all.size("context_length", "max_target_positions", "max_position_embeddings",
                     "n_positions", "max_seq_len")) {
      context_length = length;
    }
    const std::int64_t query_heads =
        all.size("decoder_attention_heads", "num_attention_heads", "num_heads", "n_head");
    heads = all.size("num_key_value_heads");
    if (heads == 0) heads = query_heads;
    head_size = all.size("head_size", "head_dim", "d_kv");
    if (head_size == 0 && query_heads > 0)
      head_size = all.size("hidden_size", "d_model", "n_embd") / query_heads;
    const Settings window({&member(decoder, "sliding_window")});
    sliding_positions = window.size("window_size") + window.size("cache_slack");
    file_name = all.find<std::string>("filename").value_or("");

    begin_token = all.find<std::int64_t>("bos_token_id");
    start_token = all.find<std::int64_t>("decoder_start_token_id", "bos_token_id");
    end_tokens = all.find<Ids>("eos_token_id").value_or(Ids());
    // What config.json says of these is outdated once there is a file for them.
    const Settings& manner = own.empty() ? all : Settings({&own});
    suppressed = manner.find<Ids>("suppress_tokens").value_or(Ids());
    suppressed_at_first = manner.find<Ids>("begin_suppress_tokens").value_or(Ids());
    forced = forced_tokens(manner);
    sampling = sampling_of(manner);
  } catch (const Error& error) {
    refuse(error.code(), "the configuration in {}: {}", folder.string(), error.what());
  }
}

Networks::Networks(const fs::path& folder, const Configuration& configuration,
                   const GeneratorOptions& options)
    : encoder(options.encoder), decoder(options.decoder) {
  if (decoder == nullptr) load(folder, configuration);
  if (has_input(*decoder, "use_cache_branch")) first_decoder = decoder;
}

void Networks::load(const fs::path& folder, const Configuration& configuration) {
  // Hugging Face's repositories keep them in a folder of their own.
  const fs::path home = onnx_files_in(folder).empty() ? folder / "onnx" : folder;
  const std::vector<std::string> files = onnx_files_in(home);
  const auto has = [&](const std::string& name) { return std::ranges::count(files, name) > 0; };
  const auto read = [&](const std::string& name) {
    if (!has(name)) refuse(ErrorCode::io, "{} has no {}", folder.string(), name);
    return loaded_.emplace_back(std::make_unique<const Graph>(Graph::load(home / name))).get();
  };

  if (!configuration.file_name.empty()) {
    decoder = read(configuration.file_name);
  } else if (has("decoder_model_merged.onnx")) {
    decoder = read("decoder_model_merged.onnx");
  } else if (has("decoder_with_past_model.onnx")) {
    first_decoder = read("decoder_model.onnx");
    decoder = read("decoder_with_past_model.onnx");
  } else if (has("decoder_model.onnx")) {
    decoder = read("decoder_model.onnx");
  } else if (has("model.onnx") || files.size() <= 1) {
    decoder = read(files.size() == 1 ? files.front() : "model.onnx");
  } else {
    refuse(ErrorCode::io, "{} has no model.onnx, and more than one other: {}", folder.string(),
           fmt::join(files, ", "));
  }
  const Graph& first = first_decoder != nullptr ? *first_decoder : *decoder;
  if (encoder == nullptr && has_input(first, "encoder_hidden_states"))
    encoder = read("encoder_model.onnx");
}

bool has_input(const Graph& graph, std::string_view name) {
  return std::ranges::count(graph.inputs(), name, &Port::name) > 0;
}

}  // namespace troupe::generation
