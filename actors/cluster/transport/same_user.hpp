#pragma once

// Who is at the other end of a loopback connection. TCP does not say, but the kernel knows who made
// each socket.

#include "actors/cluster/transport/address.hpp"

namespace troupe::actors {

/// Whether nothing else vouches for the other end.
inline bool needs_same_user(const NetworkOptions& options) {
  return options.tls.empty() && !options.insecure;
}

/// For a connection that was accepted. False if the kernel cannot say.
bool comes_from_own_user(const Descriptor& connection);
/// For one that was dialled. Throws an error that has only the cause.
void require_own_listener(const Descriptor& connection);

}  // namespace troupe::actors
