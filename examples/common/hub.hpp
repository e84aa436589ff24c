#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace examples {

/// Tries again after a failure that may pass, and refuses a web page. `token` goes to the URL's
/// own server, and to none that it redirects to.
void download(const std::string& url, const std::filesystem::path& target,
              const std::string& token = {});

/// The path of a file in `$XDG_CACHE_HOME/troupe` or `~/.cache/troupe`, which `write` makes on
/// first use.
std::filesystem::path cached_file(const std::filesystem::path& name,
                                  const std::function<void(const std::filesystem::path&)>& write);

/// The same for a file from a Hugging Face repository. `$HF_ENDPOINT` names another server, and
/// `$HF_TOKEN` opens private and gated repositories.
std::filesystem::path fetch_from_hub(const std::string& repository, const std::string& file);

/// A file of `model`, which is a folder or else a Hugging Face repository.
std::filesystem::path model_file(const std::string& model, const std::string& file);

}  // namespace examples
