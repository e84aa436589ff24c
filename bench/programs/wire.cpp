// Times requests to a worker against plain TCP to another process, in turn. Usage: wire HOST:PORT

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "bench/programs/timing.hpp"
#include "troupe/troupe.hpp"

namespace {

using troupe::Tensor;

/// How many bytes follow, and how many are to come back.
using Order = std::array<std::size_t, 2>;

constexpr std::size_t large = std::size_t{64} << 20;
constexpr std::size_t tiny = 64;

bool receive(int socket, void* bytes, std::size_t size) {
  return recv(socket, bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

/// A blocking connection to a child process, which answers each order.
class PlainSocket {
 public:
  PlainSocket() : buffer_(sizeof(Order) + large) {
    const int listening = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (listening < 0 || bind(listening, generic, size) != 0 || listen(listening, 1) != 0 ||
        getsockname(listening, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    const bool is_child = fork() == 0;
    socket_ = is_child ? accept(listening, nullptr, nullptr) : socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;
    if (socket_ < 0 || setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (!is_child && connect(socket_, generic, size) != 0)) {
      throw std::runtime_error("cannot connect on loopback");
    }
    if (is_child) answer();
  }

  /// A tiny exchange is one call each way, with its order inside it.
  void exchange(std::size_t out, std::size_t back) {
    const Order order{out, back};
    std::memcpy(buffer_.data(), order.data(), sizeof order);
    send(socket_, buffer_.data(), out, 0);
    if (!receive(socket_, buffer_.data(), back)) throw std::runtime_error("the echo has gone");
  }

 private:
  [[noreturn]] void answer() {
    for (Order order{}; receive(socket_, buffer_.data(), tiny);) {
      std::memcpy(order.data(), buffer_.data(), sizeof order);
      if (order[0] > tiny) receive(socket_, buffer_.data() + tiny, order[0] - tiny);
      send(socket_, buffer_.data(), order[1], 0);
    }
    std::_Exit(0);
  }

  int socket_ = -1;
  std::vector<char> buffer_;
};

/// Gives the first `bytes` of its input, plus one if that is tiny.
troupe::Graph front_of(std::size_t bytes) {
  namespace ops = troupe::ops;
  troupe::Graph graph;
  const auto index = [&](std::size_t value) {
    return graph.constant(Tensor::of<std::int64_t>({1}, {static_cast<std::int64_t>(value)}));
  };
  const troupe::Symbol x = graph.input("x", troupe::DType::float32, {troupe::dynamic});
  const troupe::Symbol front = graph.add(ops::Slice{}, x, index(0), index(bytes / sizeof(float)));
  graph.output("y", bytes == tiny
                        ? graph.add(ops::Add{}, front, graph.constant(Tensor::scalar(1.0F)))
                        : front);
  return graph;
}

double median_microseconds(int calls, const std::function<void()>& call) {
  std::vector<double> times(calls);
  for (double& time : times) time = 1e6 * bench::seconds_for(call);
  return bench::median(times);
}

void compare(const std::string& worker) {
  PlainSocket plain;
  const troupe::Runtime runtime;
  fmt::println("| Exchange | Troupe (µs) | Plain TCP (µs) | Ratio |\n|---|---|---|---|");
  const auto add_row = [&](std::string_view title, std::size_t out, std::size_t back, int calls) {
    const troupe::Model model = runtime.compile(front_of(back), {.workers = {worker}});
    const Tensor x =
        Tensor::zeros(troupe::DType::float32, {static_cast<std::int64_t>(out / sizeof(float))});
    const std::function<void()> exchange = [&] { plain.exchange(out, back); };
    const std::function<void()> request = [&] { model.run({{"x", x}}); };
    const std::vector<bench::Standing> standings =
        bench::take_turns(9, {[&] { return median_microseconds(calls, exchange); },
                              [&] { return median_microseconds(calls, request); }});
    fmt::println("| {} | {:.1f} | {:.1f} | {:.2f} |", title, standings[1].figure,
                 standings[0].figure, standings[1].ratio);
  };
  add_row("16 floats each way", tiny, tiny, 5000);
  add_row("64 MiB out", large, tiny, 7);
  add_row("64 MiB each way", large, large, 7);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: wire HOST:PORT");
  compare(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
