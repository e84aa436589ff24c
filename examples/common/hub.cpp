#include "examples/common/hub.hpp"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>
#include <optional>
#include <thread>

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

/// Whether the file is empty or a web page, such as a proxy sends in place of what was asked for.
bool is_failed_download(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return false;
  std::string start(512, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  // A vocabulary may well start with a token such as <s>.
  constexpr std::array tags{"<!doctype html", "<!--",  "<?xml",   "<html",  "<head",
                            "<body",          "<meta", "<script", "<title", "<h1"};
  return start.empty() ||
         (first != std::string::npos && std::ranges::any_of(tags, [&](const char* tag) {
            return std::string_view(start).substr(first).starts_with(tag);
          }));
}

struct Failure {
  std::string reason;
  bool may_pass = false;
  /// What the server asked for.
  std::chrono::seconds pause{};
};

Failure failure_of(CURL* curl, CURLcode code, std::string reason) {
  long status = 0;
  curl_off_t pause = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &pause);
  if (status == 401 || status == 403) reason += " (a private or gated model needs HF_TOKEN)";
  constexpr std::array network_faults{
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR,
      CURLE_OPERATION_TIMEDOUT,   CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
      CURLE_GOT_NOTHING,          CURLE_PARTIAL_FILE,    CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  const bool may_pass = status == 408 || status == 429 || status >= 500 ||
                        std::ranges::count(network_faults, code) > 0;
  return {std::move(reason), may_pass, std::chrono::seconds(std::min<curl_off_t>(pause, 60))};
}

std::optional<Failure> try_download(const std::string& url, const fs::path& target,
                                    const std::string& token) {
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
  if (!token.empty()) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &file);
  const bool shows_progress = isatty(STDERR_FILENO) != 0;
  curl_easy_setopt(curl.get(), CURLOPT_NOPROGRESS, shows_progress ? 0L : 1L);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFOFUNCTION, show_progress);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFODATA, &bar);

  const CURLcode code = curl_easy_perform(curl.get());
  file.close();
  if (!file) return Failure{"the disk refused it"};
  if (code != CURLE_OK) return failure_of(curl.get(), code, reason.substr(0, reason.find('\0')));
  if (is_failed_download(target)) return Failure{"the server sent a web page, or nothing"};
  if (shows_progress) bar.set_progress(100);
  return std::nullopt;
}

/// A file that gets its name only when it is whole. Until then it has none, so that an interrupt
/// leaves nothing behind, or else a hidden one if the file system needs that.
class Draft {
 public:
  explicit Draft(fs::path target)
      : target_(std::move(target)),
        descriptor_(open(target_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666)),
        path_(descriptor_ >= 0 ? fs::path("/proc/self/fd") / std::to_string(descriptor_)
                               : target_.parent_path() /
                                     fmt::format(".{}.{}", target_.filename().string(), getpid())) {
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { descriptor_ >= 0 ? close(descriptor_) : unlink(path_.c_str()); }

  const fs::path& path() const { return path_; }

  void finish() const {
    if (descriptor_ < 0) return fs::rename(path_, target_);
    // If the name is taken, another process has fetched the same file meanwhile.
    if (fsync(descriptor_) != 0 ||
        (linkat(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), AT_SYMLINK_FOLLOW) != 0 &&
         errno != EEXIST)) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + target_.string());
    }
  }

 private:
  fs::path target_;
  int descriptor_;
  fs::path path_;
};

}  // namespace

void download(const std::string& url, const fs::path& target, const std::string& token) {
  constexpr int most_tries = 5;
  std::chrono::milliseconds pause(250);
  for (int tries = 1;; ++tries, pause *= 3) {
    const std::optional<Failure> failure = try_download(url, target, token);
    if (!failure) return;
    if (!failure->may_pass || tries == most_tries) {
      throw std::runtime_error(fmt::format("cannot download {}: {}", url, failure->reason));
    }
    fmt::println(stderr, "Trying again: {}", failure->reason);
    std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(pause, failure->pause));
  }
}

fs::path cached_file(const fs::path& name, const std::function<void(const fs::path&)>& write) {
  const fs::path cache = environment_or("XDG_CACHE_HOME", environment_or("HOME", ".") + "/.cache");
  fs::path path = cache / "troupe" / name;
  if (fs::exists(path)) {
    if (!is_failed_download(path)) return path;
    fs::remove(path);
  }

  fmt::println(stderr, "Fetching {}", path.string());
  fs::create_directories(path.parent_path());
  const Draft draft(path);
  write(draft.path());
  draft.finish();
  return path;
}

fs::path fetch_from_hub(const std::string& repository, const std::string& file) {
  const std::string hub = environment_or("HF_ENDPOINT", "https://huggingface.co");
  const std::string url = fmt::format("{}/{}/resolve/main/{}", hub, repository, file);
  std::string token = environment_or("HF_TOKEN", "");
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return cached_file(fs::path(repository) / file,
                     [&](const fs::path& target) { download(url, target, token); });
}

fs::path model_file(const std::string& model, const std::string& file) {
  return fs::is_directory(model) ? fs::path(model) / file : fetch_from_hub(model, file);
}

}  // namespace examples
