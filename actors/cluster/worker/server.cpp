#include "actors/cluster/worker/server.hpp"

#include "actors/cluster/transport/same_user.hpp"
#include "actors/cluster/transport/socket.hpp"
#include "actors/cluster/worker/examination.hpp"
#include "actors/cluster/worker/hosted_shard.hpp"
#include "support/fail.hpp"
#include "troupe/version.hpp"

namespace troupe::actors {

Server::Server(std::shared_ptr<RuntimeCore> core, std::string listening_on,
               const WorkerOptions& given)
    : runtime(std::move(core)),
      network(runtime->feature<Network>()),
      address(std::move(listening_on)),
      cache(given.cache_limit),
      weight_limit_(given.weight_limit > 0 ? given.weight_limit
                                           : runtime->cpu().memory->limit() / 2),
      max_connections_(given.max_connections) {}

Server::~Server() = default;

void Server::open(Descriptor& listening) {
  network.admit(shared_from_this());
  door_ = network.open_door(listening, [this](Descriptor& connection) { welcome(connection); });
}

void Server::welcome(Descriptor& connection) {
  if (sessions_.size() >= max_connections_) return;
  if (needs_same_user(network.options) && !comes_from_own_user(connection)) return;
  const std::shared_ptr<Link> link = network.accept(connection, weak_from_this());
  inform(sessions_[link.get()] = {link});
}

Completion& Server::drain() {
  if (door_) std::exchange(door_, nullptr)->graceful_shutdown();
  inform_all();
  return drained_;
}

void Server::tick() {
  if (door_) door_->add_to_loop();
  constexpr std::chrono::duration<double> memory{2};
  const TimePoint now = TimePoint::clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_tick_, now);
  for (const auto& [id, shard] : shards_) shard->note_busy(now);
  const double lately = std::min(std::exchange(busy, {}) / elapsed, 1.0);
  load_ += (lately - load_) * std::min(elapsed / memory, 1.0);
}

void Server::stop() {
  shards_.clear();
  sessions_.clear();
  counters.weight_bytes = 0;
  cache = WeightCache(0);
  drain();
}

WorkerCounters Server::count() const {
  WorkerCounters now = counters;
  now.connections = sessions_.size();
  now.parts = shards_.size();
  now.cached_bytes = cache.size();
  for (const auto& [id, shard] : shards_) now.running += shard->call_count();
  for (const auto& [link, session] : sessions_) now.resident_bytes += session.holdings.bytes();
  return now;
}

protocol::Report Server::report() const {
  protocol::Report report{{.address = {},
                           .version = std::string(version()),
                           .threads = runtime->cpu().threads.count(),
                           .gigaflops = gigaflops,
                           .load = load_,
                           .is_draining = !door_,
                           .memory_in_use = network.memory.bytes_in_use(),
                           .memory_limit = network.memory.limit(),
                           .weight_limit = weight_limit_,
                           .counters = count()}};
  for (const auto& [id, shard] : shards_) report.shards.push_back({shard->status()});
  return report;
}

void Server::inform(Session& session) const {
  const protocol::Status status{
      incarnation, static_cast<std::uint32_t>(runtime->cpu().threads.count()),
      weight_limit_ - counters.weight_bytes + session.weight_bytes, !door_};
  if (std::exchange(session.told, status) != status) session.link->send(status);
}

void Server::inform_all() {
  for (auto& [link, session] : sessions_) inform(session);
  const auto holds_nothing = [](const auto& each) { return each.second.holdings.empty(); };
  if (!door_ && shards_.empty() && std::ranges::all_of(sessions_, holds_nothing))
    drained_.complete();
}

void Server::receive(Link& link, protocol::Message& message, const std::optional<Error>& shortage) {
  Session& session = sessions_.at(&link);
  const auto handle = [&]<class Kind>(Kind& content) {
    using namespace protocol;  // NOLINT(google-build-using-namespace)
    if constexpr (requires { take(session, content, shortage); }) {
      take(session, content, shortage);
    } else if constexpr (requires { take(session, content); }) {
      take(session, content);
    } else if constexpr (std::is_same_v<Kind, Share> || std::is_same_v<Kind, Deposit>) {
      const auto found = shards_.find(content.shard);
      if (found != shards_.end()) found->second->take(content, shortage);
    } else if constexpr (std::is_same_v<Kind, Weight>) {
      if (HostedShard* const shard = shard_of(link, content.shard)) shard->take(content, shortage);
    } else if constexpr (requires(HostedShard& shard) { shard.take(content); }) {
      if (HostedShard* const shard = shard_of(link, content.shard)) shard->take(content);
    } else {
      fail(ErrorCode::invalid_argument, "it sent what only a client may get");
    }
  };
  std::visit(handle, message);
}

void Server::take(Session& session, protocol::Feed& given, const std::optional<Error>& shortage) {
  session.holdings.release(given.released);
  feed(given, shortage);
}

void Server::take(Session& session, protocol::Hold& hold, const std::optional<Error>& shortage) {
  counters.received_bytes += protocol::bytes_in(hold.values);
  session.holdings.add(hold.holding, hold.values, shortage);
}

void Server::take(Session& session, const protocol::Release& release) {
  session.holdings.release(release.holdings);
  if (!door_) inform_all();
}

void Server::take(Session& session, const protocol::Unload& order) {
  if (shard_of(*session.link, order.shard) != nullptr) unload(order.shard);
  inform_all();
}

void Server::take(Session& session, const protocol::Probe& /*probe*/) {
  session.link->send(protocol::Echo());
}

void Server::closed(Link& link, const Error& /*why*/) {
  std::vector<ShardId> orphans;
  for (const auto& [id, shard] : shards_) {
    if (&shard->client == &link) orphans.push_back(id);
  }
  for (const ShardId id : orphans) unload(id);
  sessions_.erase(&link);
  inform_all();
}

void Server::take(Session& session, protocol::Load& load, const std::optional<Error>& shortage) {
  Link& link = *session.link;
  const ShardId id = load.shard;
  require(!shards_.contains(id), "it loaded a shard twice");
  std::size_t bytes = 0;
  try {
    if (shortage) throw Error(*shortage);
    if (!door_) fail(ErrorCode::no_worker, "it is shutting down");
    require_places_for(load);
    for (const protocol::WeightLabel& label : load.weights)
      bytes += std::min(bytes_of(label), std::numeric_limits<std::size_t>::max() - bytes);
    if (const std::size_t room = weight_limit_ - counters.weight_bytes; bytes > room) {
      fail(ErrorCode::out_of_memory,
           "it has no room for the weights: it may hold {} bytes, and holds {}, so it lacks {}",
           weight_limit_, counters.weight_bytes, bytes - room);
    }
  } catch (const Error& error) {
    return link.send(protocol::Broken{id, error});
  }
  const auto shard = shards_[id] =
      std::make_shared<HostedShard>(*this, link, session.holdings, std::move(load), bytes);
  counters.weight_bytes += bytes;
  session.weight_bytes += bytes;
  inform_all();
  shard->start();
}

void Server::take(Session& session, const protocol::Read& read) {
  std::vector<Held> wanted;
  try {
    require(std::ranges::adjacent_find(read.numbers, std::greater_equal()) == read.numbers.end(),
            "the tensors to read are not in order");
    for (const std::uint32_t number : read.numbers)
      wanted.push_back(session.holdings.find(read.holding, number));
  } catch (const Error& error) {
    return session.link->send(protocol::Contents{read.errand, error});
  }
  network.chores.add([self = shared_from_this(), weak = std::weak_ptr(session.link),
                      errand = read.errand, wanted = std::move(wanted)] {
    protocol::Contents contents{errand};
    try {
      for (const auto& [number, tensor, dtype] : wanted)
        contents.values.push_back({number, for_sending(*self->runtime, tensor, dtype)});
    } catch (...) {
      contents = {errand, current_error()};
    }
    self->network.post([self, weak, contents] {
      const std::shared_ptr<Link> link = weak.lock();
      try {
        if (link) link->send(contents);
        self->counters.sent_bytes += protocol::bytes_in(contents.values);
      } catch (...) {
        link->send(protocol::Contents{contents.errand, current_error()});
      }
    });
  });
}

void Server::take(Session& session, const protocol::Inquiry& inquiry) {
  require(!session.examination || session.examination->is_over(), "it asked again too soon");
  session.examination = std::make_shared<Examination>(*this, *session.link);
  session.examination->start(inquiry);
}

void Server::require_places_for(const protocol::Load& load) const {
  constexpr std::size_t most_shards = 4096;
  std::size_t forwards = load.forwards.size();
  for (const auto& [id, shard] : shards_) forwards += shard->forward_count();
  if (shards_.size() == most_shards || forwards > max_connections_) {
    fail(ErrorCode::no_worker, "it is full: it may hold {} shards, which may feed {} others",
         most_shards, max_connections_);
  }
}

HostedShard* Server::shard_of(const Link& link, ShardId id) const {
  const auto found = shards_.find(id);
  return found != shards_.end() && &found->second->client == &link ? found->second.get() : nullptr;
}

void Server::unload(ShardId id) {
  const auto shard = shards_.extract(id);
  counters.weight_bytes -= shard.mapped()->weight_bytes;
  sessions_.at(&shard.mapped()->client).weight_bytes -= shard.mapped()->weight_bytes;
}

void Server::feed(protocol::Feed& feed, const std::optional<Error>& shortage) {
  if (const auto found = shards_.find(feed.shard); found != shards_.end())
    found->second->take(feed, shortage);
}

}  // namespace troupe::actors
