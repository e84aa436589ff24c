#pragma once

// What it takes to run a model on other machines. "troupe/worker.hpp" has their side.

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "troupe/device.hpp"

namespace troupe {

/// How a runtime talks to workers, or as one. With neither `tls` nor `insecure`, it listens on and
/// connects to loopback addresses alone, and the other end must belong to the same user.
struct NetworkOptions {
  /// A folder from `make_certificates`. Both ends must then have certificates of its authority.
  std::filesystem::path tls{};
  /// Allows any address and any user, without TLS. Whoever can reach a worker can then use it.
  bool insecure = false;
  /// The other end of a connection counts as lost when nothing has come from it for this long.
  std::chrono::nanoseconds patience = std::chrono::seconds(3);
};

/// Keeps the nodes of one name, as they were written, on one worker. While that worker is lost,
/// requests fail.
struct Pin {
  std::string node;
  /// As it is spelt among the model's workers.
  std::string worker;
  /// By default the model's.
  std::optional<Device> device{};
};

/// A shard: some of a model's nodes, and where they are.
struct ModelPart {
  std::string worker;
  Device device{};
  /// The name of the Remote node that they are the body of, or some of it.
  std::string portion{};
  /// After optimisation.
  std::vector<std::string> nodes{};
  std::size_t weight_bytes = 0;
  /// For one run, as measured or guessed when the model was loaded: the time on that worker, and
  /// what comes from the shards before it.
  std::chrono::nanoseconds cost{};
  std::size_t received_bytes = 0;
};

struct CertificateOptions {
  /// A folder with the authority that is to sign, and its key. By default a new one is made.
  std::filesystem::path authority{};
  std::chrono::seconds lifetime = std::chrono::days(365);
};

/// Writes `cert.pem`, `key.pem` and `ca.pem` into a folder, and `ca.key` if it makes the authority.
/// It replaces no file.
void make_certificates(const std::filesystem::path& folder, const CertificateOptions& options = {});

}  // namespace troupe
