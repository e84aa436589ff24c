#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe::serving {

struct HttpOptions {
  /// With port 0, it picks a free one.
  std::string address = "127.0.0.1:8000";
  /// PEM files. Without the first it does not encrypt, and without the second the key is in the
  /// first.
  std::filesystem::path certificate{};
  std::filesystem::path private_key{};
  /// In bytes, for one body, compressed or not.
  std::size_t max_body = 64 << 20;
  std::size_t max_connections = 4096;
  /// How long a client may take to start a request, to send its headers or to read some more.
  std::chrono::nanoseconds idle_timeout = std::chrono::seconds(60);
  std::vector<std::string> api_keys{};
  /// Whether it may listen beyond loopback with no key.
  bool is_open_to_all = false;
};

}  // namespace troupe::serving
