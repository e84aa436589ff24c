#pragma once

#include <set>

#include "serving/http/listener.hpp"

namespace troupe::serving {

/// Decides who may use the server.
class Access {
 public:
  /// Throws if the listener needs a key and there is none.
  Access(const HttpOptions& options, const Listener& listener);

  /// Each throws a `Refusal`. The first keeps web pages out.
  void require_own_origin(const HttpRequest& request) const;
  void require_key(const HttpRequest& request) const;

  /// The same for requests with the same key, whether or not the server asks for one. Empty for a
  /// request with none that could be from anywhere.
  std::string caller_of(const HttpRequest& request) const;

 private:
  bool is_loopback_;
  std::uint16_t port_;
  /// Comparing these takes no longer for a guess that is nearly right.
  std::set<std::string> key_digests_;
};

}  // namespace troupe::serving
