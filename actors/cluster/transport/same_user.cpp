#include "actors/cluster/transport/same_user.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <optional>
#include <span>

#include "support/fail.hpp"

namespace troupe::actors {
namespace {

void copy_endpoint(const sockaddr_storage& from, std::span<std::uint32_t, 4> host,
                   std::uint16_t& port) {
  if (from.ss_family == AF_INET6) {
    const auto& address = reinterpret_cast<const sockaddr_in6&>(from);
    std::memcpy(host.data(), &address.sin6_addr, sizeof address.sin6_addr);
    port = address.sin6_port;
  } else {
    const auto& address = reinterpret_cast<const sockaddr_in&>(from);
    host[0] = address.sin_addr.s_addr;
    port = address.sin_port;
  }
}

enum class FarEnd : bool { connected, listening };

/// Asks sock_diag(7) about the socket at the far end of a connection, or the one that listens
/// there.
std::optional<uid_t> owner_of(const Descriptor& connection, FarEnd wanted) {
  sockaddr_storage near{};
  sockaddr_storage far{};
  socklen_t size = sizeof near;
  if (getsockname(connection.get(), reinterpret_cast<sockaddr*>(&near), &size) != 0 ||
      getpeername(connection.get(), reinterpret_cast<sockaddr*>(&far), &size) != 0) {
    return std::nullopt;
  }

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header.nlmsg_len = sizeof question;
  question.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  question.header.nlmsg_flags = NLM_F_REQUEST;
  question.body.sdiag_family = far.ss_family;
  question.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = question.body.id;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  copy_endpoint(far, id.idiag_src, id.idiag_sport);
  copy_endpoint(near, id.idiag_dst, id.idiag_dport);
  if (wanted == FarEnd::listening) id.idiag_dport = 0;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (kernel.get() < 0 || send(kernel.get(), &question, sizeof question, 0) < 0 ||
      recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // A socket that has been closed has no inode, and seems to be root's. For a connection that it
  // does not know, the kernel describes whatever listens on that port.
  if (answer.body.idiag_inode == 0 || answer.body.id.idiag_dport != id.idiag_dport) {
    return std::nullopt;
  }
  return answer.body.idiag_uid;
}

}  // namespace

bool comes_from_own_user(const Descriptor& connection) {
  return owner_of(connection, FarEnd::connected) == geteuid();
}

void require_own_listener(const Descriptor& connection) {
  // Until it is accepted, the far end of the connection itself has no owner.
  const std::optional<uid_t> owner = owner_of(connection, FarEnd::listening);
  if (owner == geteuid()) return;
  fail(ErrorCode::no_worker,
       "{}; across users, both ends need TLS (--tls DIR), or --insecure if every local user can be "
       "trusted",
       owner ? fmt::format("it belongs to user {}, and we are user {}", *owner, geteuid())
             : "the system does not say which user it belongs to");
}

}  // namespace troupe::actors
