#include "actors/cluster/worker/examination.hpp"

#include "actors/cluster/worker/server.hpp"
#include "actors/model/loaded_model.hpp"
#include "support/fail.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::actors {
namespace {

/// The best of some short products, or 0 if the runtime is too busy or too small for them.
double measure_gigaflops(const std::shared_ptr<RuntimeCore>& runtime) try {
  constexpr std::int64_t side = 256;
  constexpr int tries = 24;
  constexpr std::chrono::milliseconds longest{250};
  const std::int64_t rows = std::int64_t{192} * runtime->cpu().threads.count();
  Graph graph("speed");
  graph.output("y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {rows, side}),
                              graph.constant(Tensor::zeros(DType::float32, {side, side}))));
  const Model model = compile_on(runtime, std::move(graph), {});
  const Tensor x = Tensor::zeros(DType::float32, {rows, side});
  const TimePoint end = TimePoint::clock::now() + longest;
  std::chrono::duration<double, std::nano> least = longest;
  for (int run = 0; run < tries && TimePoint::clock::now() < end; ++run) {
    const TimePoint start = TimePoint::clock::now();
    model.run({{"x", x}}, {longest});
    least = std::min<decltype(least)>(least, TimePoint::clock::now() - start);
  }
  return static_cast<double>(2 * rows * side * side) / least.count();
} catch (const Error&) {
  return 0;
}

}  // namespace

void Examination::start(const protocol::Inquiry& inquiry) {
  if (inquiry.neighbour.empty()) return time_threads();
  incarnation_ = inquiry.incarnation;
  neighbour_ = server_.network.dial(inquiry.neighbour, weak_from_this());
}

void Examination::receive(Link& link, protocol::Message& message,
                          const std::optional<Error>& /*shortage*/) {
  if (const auto* const status = std::get_if<protocol::Status>(&message)) {
    require(status->incarnation == incarnation_, "it is another worker");
    if (!gauge_) link.send(gauge_.emplace().next_probe());
    return;
  }
  if (!gauge_ || !std::holds_alternative<protocol::Echo>(message))
    fail(ErrorCode::invalid_argument, "it sent what only a client may get");
  Gauge& gauge = *gauge_;
  onward_ = gauge.take_echo();
  onward_ ? link.close({ErrorCode::cancelled, "it has been timed"}) : link.send(gauge.next_probe());
}

void Examination::closed(Link& /*link*/, const Error& /*why*/) {
  neighbour_.reset();
  time_threads();
}

void Examination::time_threads() {
  if (server_.gigaflops > 0 && server_.count().running > 0) return report();
  server_.network.chores.add([weak = weak_from_this(), server = server_.shared_from_this()] {
    const double gigaflops = weak.expired() ? 0 : measure_gigaflops(server->runtime);
    server->network.post([weak, server, gigaflops] {
      // Other work can only have made it look slower.
      server->gigaflops = std::max(server->gigaflops, gigaflops);
      if (const auto self = weak.lock()) self->report();
    });
  });
}

void Examination::report() {
  protocol::Report report = server_.report();
  report.onward = onward_;
  is_over_ = true;
  client_.send(std::move(report));
}

}  // namespace troupe::actors
