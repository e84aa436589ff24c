#pragma once

#include <filesystem>
#include <string>

namespace examples {

/// The path of a file from a Hugging Face repository, which is downloaded on first use into
/// `$XDG_CACHE_HOME/troupe` or `~/.cache/troupe`. `$HF_ENDPOINT` names another server.
std::filesystem::path fetch_from_hub(const std::string& repository, const std::string& file);

/// A file of `model`, which is a folder or else a Hugging Face repository.
std::filesystem::path model_file(const std::string& model, const std::string& file);

}  // namespace examples
