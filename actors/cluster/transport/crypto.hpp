#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>

#include "troupe/tensor.hpp"

namespace troupe::actors {

/// Call before any other use of OpenSSL. It would otherwise take itself down when the process
/// exits, before a runtime that is a static object has stopped using it.
void start_openssl();

using Digest = std::array<std::uint8_t, 32>;

/// The SHA-256 of the dtype, the shape and the elements of a contiguous tensor.
Digest digest_of(const Tensor& tensor);

/// One that nobody can guess.
std::uint64_t random_id();

/// What a folder for TLS holds.
struct Credentials {
  explicit Credentials(const std::filesystem::path& folder)
      : certificate(folder / "cert.pem"),
        key(folder / "key.pem"),
        authority(folder / "ca.pem"),
        authority_key(folder / "ca.key") {}

  /// Throws unless the first three can be read, and the key is the certificate's.
  void check() const;

  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path authority;
  std::filesystem::path authority_key;
};

/// Why a TLS session has just failed on this thread, or "" if it only ended. It clears OpenSSL's
/// errors, which would otherwise fail the thread's other sessions too.
std::string take_tls_failure();

}  // namespace troupe::actors
