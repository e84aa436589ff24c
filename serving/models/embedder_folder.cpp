#include "serving/models/embedder_folder.hpp"

#include <algorithm>
#include <fstream>

#include "serving/http/json.hpp"
#include "troupe/tokenizer.hpp"

namespace troupe::serving {
namespace {

namespace fs = std::filesystem;

template <class... Args>
[[noreturn]] void lacks(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::unsupported, fmt::format(format, std::forward<Args>(args)...));
}

/// Has `read` look at a JSON file, if there is one.
void with_settings(const fs::path& file, const std::function<void(const json::value&)>& read) try {
  if (!exists(file)) return;
  std::ifstream stream(file);
  if (!stream) throw std::runtime_error("it cannot be opened");
  read(parse_json(std::string(std::istreambuf_iterator(stream), {})));
} catch (const std::exception& error) {
  throw Error(ErrorCode::invalid_model, fmt::format("{}: {}", file.string(), error.what()));
}

Pooling pooling_in(const json::value& settings) {
  static const std::map<std::string_view, Pooling> known{{"mean", Pooling::mean},
                                                         {"mean_tokens", Pooling::mean},
                                                         {"cls", Pooling::first},
                                                         {"cls_token", Pooling::first},
                                                         {"lasttoken", Pooling::last}};
  constexpr std::string_view prefix = "pooling_mode_";
  std::vector<std::string_view> modes;
  Members members(settings, "");
  if (const auto mode = members.text("pooling_mode")) modes.push_back(*mode);
  for (const json::key_value_pair& member : members.all()) {
    const std::string_view name = member.key();
    if (name.starts_with(prefix) && member.value() == true)
      modes.push_back(name.substr(prefix.size()));
  }
  if (modes.size() == 1 && known.contains(modes[0])) return known.at(modes[0]);
  lacks("the pooling must be one of mean, cls and lasttoken");
}

void read_modules(const fs::path& folder, EmbedderFolder& embedder) {
  with_settings(folder / "modules.json", [&](const json::value& modules) {
    embedder.normalizes = false;
    for (const json::value& each : modules.as_array()) {
      Members module(each, "");
      const std::string_view type = module.required_text("type");
      if (type.ends_with(".Normalize")) {
        embedder.normalizes = true;
      } else if (type.ends_with(".Pooling")) {
        const fs::path file = folder / module.required_text("path") / "config.json";
        if (!exists(file)) lacks("it needs {}, which is missing", file.string());
        with_settings(
            file, [&](const json::value& settings) { embedder.pooling = pooling_in(settings); });
      } else if (!type.ends_with(".Transformer")) {
        lacks(
            "it has a {} module, so the model must be exported with sentence_embedding as an "
            "output",
            type);
      }
    }
  });
}

/// A folder may ask for its texts in lower case, which its tokeniser then has to see to.
void check_letter_case(const fs::path& folder) {
  with_settings(folder / "sentence_bert_config.json", [&](const json::value& settings) {
    if (!Members(settings, "").flag("do_lower_case").value_or(false)) return;
    const Tokenizer tokenizer(folder);
    if (tokenizer.encode("A Cab").ids == tokenizer.encode("a cab").ids) return;
    lacks("do_lower_case is set, so tokenizer.json needs a Lowercase normalizer");
  });
}

/// The least that any file allows.
std::size_t max_tokens_in(const fs::path& folder) {
  double least = 1 << 20;
  for (const auto& [file, name] : {std::pair{"sentence_bert_config.json", "max_seq_length"},
                                   {"tokenizer_config.json", "model_max_length"},
                                   {"config.json", "max_position_embeddings"}}) {
    with_settings(folder / file, [&, name = name](const json::value& settings) {
      least = std::min(least, Members(settings, "").number(name, 1, 1e99).value_or(least));
    });
  }
  return static_cast<std::size_t>(least);
}

}  // namespace

std::optional<EmbedderFolder> EmbedderFolder::read(const fs::path& folder,
                                                   const ModelOptions& options) {
  const bool has_modules = exists(folder / "modules.json");
  const fs::path file =
      exists(folder / "model.onnx") ? folder / "model.onnx" : folder / "onnx/model.onnx";
  if (!has_modules && (!exists(file) || exists(folder / "genai_config.json") ||
                       exists(folder / "generation_config.json"))) {
    return std::nullopt;
  }
  if (!exists(file)) lacks("{} has no model.onnx, and no onnx/model.onnx", folder.string());
  EmbedderFolder embedder{Graph::load(file), "sentence_embedding"};
  const auto gives = [&](const std::string& name) {
    return std::ranges::count(embedder.graph.outputs(), name, &Port::name) > 0;
  };
  if (!has_modules && gives("logits")) return std::nullopt;
  embedder.max_tokens = max_tokens_in(folder);
  check_letter_case(folder);
  if (gives(embedder.output)) {
    embedder.normalizes = !has_modules;
    return embedder;
  }
  embedder.output = gives("token_embeddings") ? "token_embeddings" : "last_hidden_state";
  if (!gives(embedder.output)) {
    if (has_modules) lacks("{} has no output last_hidden_state", file.string());
    return std::nullopt;
  }
  read_modules(folder, embedder);
  if (!embedder.pooling && !options.pooling) {
    fmt::println(stderr,
                 "note: {} does not say how to pool its tokens, so it takes their mean; "
                 "--pooling chooses another way",
                 folder.string());
  }
  embedder.pooling = embedder.pooling.value_or(options.pooling.value_or(Pooling::mean));
  return embedder;
}

}  // namespace troupe::serving
