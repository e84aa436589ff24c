#pragma once

#include "actors/cluster/transport/gauge.hpp"
#include "actors/cluster/transport/link.hpp"

namespace troupe::actors {

class Server;

/// Answers an inquiry: it times the link to the neighbour, and then the worker's own threads.
class Examination final : public Link::Owner, public std::enable_shared_from_this<Examination> {
 public:
  /// It goes before `client` does.
  Examination(Server& server, Link& client) : server_(server), client_(client) {}

  void start(const protocol::Inquiry& inquiry);
  bool is_over() const { return is_over_; }

 private:
  void receive(Link& link, protocol::Message& message,
               const std::optional<Error>& shortage) override;
  void closed(Link& link, const Error& why) override;
  void time_threads();
  void report();

  Server& server_;
  Link& client_;
  std::uint64_t incarnation_ = 0;
  std::shared_ptr<Link> neighbour_;
  std::optional<Gauge> gauge_;
  std::optional<ir::LinkSpeed> onward_;
  bool is_over_ = false;
};

}  // namespace troupe::actors
