#include "examples/common/hub.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>

namespace examples {
namespace {

namespace fs = std::filesystem;

std::string environment_or(const char* name, const std::string& otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::size_t append(char* bytes, std::size_t /*one*/, std::size_t count, void* file) {
  return static_cast<std::ofstream*>(file)->write(bytes, static_cast<std::streamsize>(count))
             ? count
             : 0;
}

int show_progress(void* shown, curl_off_t total, curl_off_t done, curl_off_t /*to_upload*/,
                  curl_off_t /*uploaded*/) {
  auto& bar = *static_cast<indicators::ProgressBar*>(shown);
  // It stops short of 100 because a redirect's own body also counts as a download.
  const std::size_t percent = total > 0 ? std::min<curl_off_t>(100 * done / total, 99) : 0;
  if (percent != bar.current()) bar.set_progress(percent);
  return 0;
}

}  // namespace

void download(const std::string& url, const fs::path& target) {
  std::ofstream file(target, std::ios::binary);
  if (!file) throw std::runtime_error("cannot write " + target.string());
  namespace option = indicators::option;
  indicators::ProgressBar bar(option::BarWidth(40), option::ShowPercentage(true),
                              option::Stream(std::cerr));

  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  std::string reason(CURL_ERROR_SIZE, '\0');
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &file);
  curl_easy_setopt(curl.get(), CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFOFUNCTION, show_progress);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFODATA, &bar);

  const CURLcode code = curl_easy_perform(curl.get());
  file.close();
  if (code != CURLE_OK || !file) {
    throw std::runtime_error(
        fmt::format("cannot download {}: {}", url, file ? reason.c_str() : "the disk refused it"));
  }
  bar.set_progress(100);
}

fs::path cached_file(const fs::path& name, const std::function<void(const fs::path&)>& write) {
  const fs::path cache = environment_or("XDG_CACHE_HOME", environment_or("HOME", ".") + "/.cache");
  fs::path path = cache / "troupe" / name;
  if (fs::exists(path)) return path;

  fmt::println(stderr, "Fetching {}", path.string());
  fs::create_directories(path.parent_path());
  // Only a whole file gets the real name, so an interrupted download is never mistaken for one.
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), getpid());
  try {
    write(partial);
  } catch (...) {
    fs::remove(partial);
    throw;
  }
  fs::rename(partial, path);
  return path;
}

fs::path fetch_from_hub(const std::string& repository, const std::string& file) {
  const std::string hub = environment_or("HF_ENDPOINT", "https://huggingface.co");
  const std::string url = fmt::format("{}/{}/resolve/main/{}", hub, repository, file);
  return cached_file(fs::path(repository) / file, std::bind_front(download, url));
}

fs::path model_file(const std::string& model, const std::string& file) {
  return fs::is_directory(model) ? fs::path(model) / file : fetch_from_hub(model, file);
}

}  // namespace examples
