#include "actors/cluster/client/survey.hpp"

#include <algorithm>
#include <cmath>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void Survey::begin() {
  if (std::exchange(has_begun_, true)) return;
  for (const auto& peer : cluster_.peers) {
    if (!peer->is_connected()) continue;
    add({Task::Kind::gauge, peer->number});
    add({Task::Kind::inquire, peer->number});
  }
}

void Survey::note_arrival(std::size_t worker) {
  if (!has_begun_) return;
  add({Task::Kind::gauge, worker});
  add({Task::Kind::inquire, worker});
  while (worker-- > 0) {
    if (cluster_.peers[worker]->is_connected()) return add({Task::Kind::inquire, worker});
  }
}

void Survey::add(const Task& task) {
  // The one under way may be about another neighbour.
  if (tasks_.empty() || std::count(tasks_.begin() + 1, tasks_.end(), task) == 0)
    tasks_.push_back(task);
  if (tasks_.size() == 1) start_first();
}

void Survey::note_loss(std::size_t worker) {
  const bool was_first = !tasks_.empty() && tasks_.front().worker == worker;
  std::erase_if(tasks_, [&](const Task& task) { return task.worker == worker; });
  if (was_first) start_first();
}

void Survey::start_first() {
  if (tasks_.empty()) return;
  const auto [kind, worker] = tasks_.front();
  const auto& peers = cluster_.peers;
  if (kind == Task::Kind::gauge) {
    gauge_ = {};
    return peers[worker]->send(gauge_.next_probe());
  }
  const auto next = std::find_if(peers.begin() + static_cast<std::ptrdiff_t>(worker) + 1,
                                 peers.end(), std::mem_fn(&Peer::is_connected));
  asked_about_ = next != peers.end() ? std::optional((*next)->number) : std::nullopt;
  peers[worker]->send(asked_about_
                          ? protocol::Inquiry{(*next)->address, (*next)->status().incarnation}
                          : protocol::Inquiry());
}

void Survey::require_first(const Task& task) const {
  require(!tasks_.empty() && tasks_.front() == task, "it answered what it was not asked");
}

void Survey::take(std::size_t worker, const protocol::Echo& /*echo*/) {
  require_first({Task::Kind::gauge, worker});
  const std::optional<ir::LinkSpeed> speed = gauge_.take_echo();
  if (!speed) return cluster_.peers[worker]->send(gauge_.next_probe());
  findings_[worker].from_client = speed;
  finish_first();
}

void Survey::take(std::size_t worker, protocol::Report& report) {
  require_first({Task::Kind::inquire, worker});
  const auto is_sane = [](double number) { return number >= 0 && number < 1e15; };
  const ir::LinkSpeed link = report.onward.value_or(ir::LinkSpeed());
  require(is_sane(report.status.gigaflops) && is_sane(link.bytes_per_second - 1) &&
              link.delay >= 0 && link.delay < 1e6 && report.status.threads > 0,
          "its report has a figure that cannot be");
  Findings& own = findings_[worker];
  own.next = report.onward ? asked_about_ : std::nullopt;
  own.report = std::move(report);
  finish_first();
}

void Survey::finish_first() {
  tasks_.pop_front();
  start_first();
  if (!tasks_.empty()) return;
  std::vector<double> speeds;
  for (const auto& [worker, own] : findings_) {
    const WorkerStatus& status = own.report.status;
    if (status.gigaflops > 0) speeds.push_back(status.gigaflops / status.threads);
  }
  std::ranges::sort(speeds);
  if (gigaflops_per_thread_ == 0 && !speeds.empty())
    gigaflops_per_thread_ = speeds[speeds.size() / 2];
  cluster_.review();
}

Survey::Findings Survey::findings(std::size_t worker) const {
  const auto found = findings_.find(worker);
  return found != findings_.end() ? found->second : Findings();
}

double Survey::speed_of(std::size_t worker) const {
  // Machines that are alike differ by less from one measurement to the next.
  constexpr double noise = 1.25;
  const double threads = cluster_.peers[worker]->status().threads;
  const auto found = findings_.find(worker);
  if (found == findings_.end() || gigaflops_per_thread_ == 0 ||
      cluster_.options.device.kind != Device::Kind::cpu) {
    return threads;
  }
  const double speed = found->second.report.status.gigaflops / gigaflops_per_thread_;
  return speed > 0 && (speed > noise * threads || noise * speed < threads) ? speed : threads;
}

ir::Capacity Survey::capacity_of(std::size_t worker) const {
  ir::Capacity capacity{speed_of(worker), cluster_.peers[worker]->status().room};
  const auto own = findings_.find(worker);
  if (own == findings_.end()) return capacity;
  capacity.best = capacity.from_client = own->second.from_client.value_or(ir::LinkSpeed());
  capacity.onward = own->second.report.onward.value_or(ir::LinkSpeed());
  capacity.next = own->second.next;
  for (const auto& [sender, other] : findings_) {
    if (other.report.onward && (sender == worker || other.next == worker))
      capacity.best = faster_of(capacity.best, *other.report.onward);
  }
  return capacity;
}

ir::LinkSpeed Survey::slowest_link() const {
  ir::LinkSpeed slowest;
  for (const auto& [worker, own] : findings_)
    slowest = slower_of(slowest, own.from_client.value_or(slowest));
  return slowest;
}

}  // namespace troupe::actors
