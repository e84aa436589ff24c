// A model as an actor among an application's own CAF actors.
//
//     caf_actors                      the model and its clients in one process
//     caf_actors --listen=4242        the model alone, on a loopback port (0 picks a free one)
//     caf_actors --connect=4242       the clients alone; with --stop they then end the model

#include <caf/all.hpp>
#include <caf/io/middleman.hpp>
#include <iostream>
#include <troupe/caf.hpp>
#include <troupe/troupe.hpp>

namespace {

using namespace std::chrono_literals;
using troupe::Tensor;

constexpr const char* loopback = "127.0.0.1";

struct Config : caf::actor_system_config {
  Config() {
    load<caf::io::middleman>();
    troupe::add_message_types(*this);
    opt_group{custom_options_, "global"}
        .add<std::uint16_t>("listen", "serve the model on this loopback port")
        .add<std::uint16_t>("connect", "use the model on this loopback port")
        .add(stop, "stop", "with --connect, end the model's actor afterwards");
  }

  bool stop = false;
};

/// y = max(0, x W + b)
troupe::Graph small_network() {
  namespace ops = troupe::ops;
  troupe::Graph graph;
  const auto x = graph.input("x", troupe::DType::float32, {troupe::dynamic, 2});
  const auto weights = graph.constant(Tensor::of<float>({2, 2}, {1, -1, 2, -2}));
  const auto bias = graph.constant(Tensor::of<float>({2}, {5, 5}));
  graph.output("y", graph.add(ops::Relu{}, graph.add(ops::Gemm{}, x, weights, bias)));
  return graph;
}

/// Asks the model once, and tells `reader` what came of it. It knows nothing of where the model is.
void client(caf::event_based_actor* self, const troupe::ModelActor& model, const Tensor& x,
            const caf::actor& reader) {
  self->request(model, 30s, troupe::Inputs{{"x", x}}, troupe::RequestOptions{.deadline = 10s})
      .then([=](const troupe::Outputs& outputs) { self->send(reader, x, to_string(outputs["y"])); },
            [=](const caf::error& error) { self->send(reader, x, self->system().render(error)); });
}

void run_clients(caf::actor_system& system, const troupe::ModelActor& model) {
  const caf::scoped_actor self(system);
  // The model refuses the last one.
  for (const Tensor& x : {Tensor::of<float>({1, 2}, {3, 4}), Tensor::of<float>({1, 2}, {1, 0}),
                          Tensor::of<float>({1, 3}, {1, 2, 3})}) {
    system.spawn(client, model, x, caf::actor_cast<caf::actor>(self));
    self->receive([](const Tensor& asked, const std::string& answer) {
      std::cout << to_string(asked) << " -> " << answer << '\n';
    });
  }
}

/// Calls `cause`, and then waits for the model's actor to exit.
template <class Cause>
void await_exit(caf::actor_system& system, const troupe::ModelActor& model, const Cause& cause) {
  const caf::scoped_actor self(system);
  self->monitor(model);
  cause();
  self->receive([&](const caf::down_msg& down) {
    std::cout << "the model's actor has exited: " << system.render(down.reason) << '\n';
  });
}

template <class T>
T value_of(caf::actor_system& system, caf::expected<T> result) {
  if (!result) throw std::runtime_error(system.render(result.error()));
  return *std::move(result);
}

void run(caf::actor_system& system, const Config& config) {
  if (const auto port = caf::get_if<std::uint16_t>(&config, "connect")) {
    const auto model =
        value_of(system, system.middleman().remote_actor<troupe::ModelActor>(loopback, *port));
    run_clients(system, model);
    if (!config.stop) return;
    // Waiting for the exit lets the message leave before this process ends.
    const caf::scoped_actor self(system);
    caf::anon_send_exit(model, caf::exit_reason::user_shutdown);
    self->wait_for(model);
    return;
  }

  std::optional<troupe::Runtime> runtime(std::in_place);
  const troupe::ModelActor model =
      troupe::spawn_actor(system, *runtime, runtime->compile(small_network()));
  if (const auto port = caf::get_if<std::uint16_t>(&config, "listen")) {
    await_exit(system, model, [&] {
      const auto bound = value_of(system, system.middleman().publish(model, *port, loopback));
      std::cout << "listening on port " << bound << '\n' << std::flush;
    });
  } else {
    run_clients(system, model);
    await_exit(system, model, [&] { runtime.reset(); });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Config config;
  const caf::error error = config.parse(argc, argv);
  if (error || !config.remainder.empty()) {
    std::cerr << "error: " << (error ? Config::render(error) : "it takes only flags; see --help")
              << '\n';
    return 2;
  }
  if (config.cli_helptext_printed) return 0;
  caf::actor_system system(config);
  run(system, config);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
