// A network switch with a rate and a delay, between network namespaces that it makes. It does the
// work of the kernel's netem, which many kernels lack.
//
// It prints a path to each namespace. Machine N has a device "cable" there, which is to get the
// address 10.0.0.(N + 1). It then obeys lines of standard input, and answers each with the bytes
// that it has carried so far: "cut N", "mend N" and "count". It ends with its input.

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>

#include "examples/common/program.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

struct Packet {
  Clock::time_point due;
  std::string bytes;
};

/// A machine's cable, which carries the full rate in each direction.
struct Port {
  Port() {
    checked(unshare(CLONE_NEWNET), "making a network namespace");
    place = checked(open("/proc/thread-self/ns/net", O_RDONLY), "opening the namespace");
    device = checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "opening /dev/net/tun");
    ifreq request{};
    request.ifr_flags = IFF_TUN | IFF_NO_PI;
    std::ranges::copy(std::string_view("cable"), request.ifr_name);
    checked(ioctl(device, TUNSETIFF, &request), "making a cable");
  }

  int place;
  int device;
  bool is_cut = false;
  /// When each direction is free again.
  Clock::time_point sends_until;
  Clock::time_point receives_until;
  /// On their way to the machine, in order.
  std::deque<Packet> packets;
};

class Switch {
 public:
  Switch(std::size_t machines, double megabits, double round_trip_ms)
      : ports_(machines),
        bytes_per_second_(megabits * 1e6 / 8),
        delay_(std::chrono::duration_cast<Clock::duration>(Seconds(round_trip_ms / 2000))) {
    for (const Port& port : ports_) fmt::println("/proc/{}/fd/{}", getpid(), port.place);
    std::fflush(stdout);
  }

  void run() {
    std::vector<pollfd> watched;
    for (const Port& port : ports_) watched.push_back({port.device, POLLIN, 0});
    watched.push_back({STDIN_FILENO, POLLIN, 0});
    for (;;) {
      const std::chrono::nanoseconds wait = deliver();
      const timespec timeout{0, wait.count()};
      checked(ppoll(watched.data(), watched.size(), &timeout, nullptr), "waiting");
      for (std::size_t machine = 0; machine < ports_.size(); ++machine) {
        if (watched[machine].revents != 0) take_from(ports_[machine]);
      }
      if (watched.back().revents != 0 && !obey()) return;
    }
  }

 private:
  /// Gives the time until the next packet is due.
  Clock::duration deliver() {
    const Clock::time_point now = Clock::now();
    Clock::time_point next = now + std::chrono::milliseconds(500);
    for (Port& port : ports_) {
      for (; !port.packets.empty() && port.packets.front().due <= now; port.packets.pop_front()) {
        const std::string& bytes = port.packets.front().bytes;
        if (write(port.device, bytes.data(), bytes.size()) > 0) carried_ += bytes.size();
      }
      if (!port.packets.empty()) next = std::min(next, port.packets.front().due);
    }
    return std::max(next - Clock::now(), Clock::duration(0));
  }

  void take_from(Port& sender) {
    constexpr std::size_t last_byte_of_destination = 19;
    constexpr std::chrono::milliseconds longest_queue{50};
    for (ssize_t size = 0; (size = read(sender.device, buffer_.data(), buffer_.size())) > 0;) {
      const std::size_t number = static_cast<unsigned char>(buffer_[last_byte_of_destination]) - 1;
      const bool is_ipv4 = static_cast<unsigned char>(buffer_[0]) >> 4U == 4;
      if (!is_ipv4 || number >= ports_.size() || sender.is_cut || ports_[number].is_cut) continue;
      Port& receiver = ports_[number];
      const Clock::time_point now = Clock::now();
      if (std::max(sender.sends_until, receiver.receives_until) > now + longest_queue) continue;
      const auto time = std::chrono::duration_cast<Clock::duration>(
          Seconds(static_cast<double>(size) / bytes_per_second_));
      sender.sends_until = std::max(sender.sends_until, now) + time;
      receiver.receives_until = std::max(receiver.receives_until + time, sender.sends_until);
      receiver.packets.push_back({receiver.receives_until + delay_, buffer_.substr(0, size)});
    }
  }

  bool obey() {
    std::string line;
    if (!std::getline(std::cin, line)) return false;
    if (line != "count")
      ports_.at(std::stoul(line.substr(line.find(' ')))).is_cut = line.starts_with("cut");
    fmt::println("{}", carried_);
    std::fflush(stdout);
    return true;
  }

  std::vector<Port> ports_;
  const double bytes_per_second_;
  const Clock::duration delay_;
  std::string buffer_ = std::string(1 << 16, '\0');
  std::uint64_t carried_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("A network switch between namespaces.");
  std::size_t machines = 2;
  double megabits = 1000;
  double round_trip_ms = 1;
  app.add_option("--machines", machines)->check(CLI::Range(2, 250));
  app.add_option("--megabits", megabits, "Of each cable, each way")->check(CLI::PositiveNumber);
  app.add_option("--round-trip-ms", round_trip_ms)->check(CLI::NonNegativeNumber);
  return examples::run_program(app, argc, argv, [&] {
    // A wire does not wait for a core. Where it may not have that, the links are only slower.
    const sched_param urgent{1};
    sched_setscheduler(0, SCHED_FIFO, &urgent);
    prctl(PR_SET_TIMERSLACK, 1);
    Switch(machines, megabits, round_trip_ms).run();
    return true;
  });
}
