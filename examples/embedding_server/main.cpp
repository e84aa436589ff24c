// Serves sentence embeddings over HTTP. Each request holds one sentence, and the pipeline batches
// those that arrive together.
//
//     curl localhost:8080/embed -H 'Content-Type: application/json' -d '{"text": "Hello"}'
//     curl localhost:8080/counters

#include <fmt/format.h>
#include <httplib.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "examples/common/minilm.hpp"
#include "examples/common/program.hpp"

namespace {

using namespace std::chrono_literals;
using nlohmann::json;

constexpr const char* loopback = "127.0.0.1";
constexpr std::size_t largest_body = 1 << 20;

struct Options {
  std::uint16_t port = 8080;
  std::string device = "cpu";
  int threads = 0;
  std::size_t max_batch = 32;
  std::size_t max_requests = 256;
};

troupe::Pipeline make_pipeline(const troupe::Runtime& runtime, const examples::MiniLm& minilm,
                               const Options& options) {
  const troupe::stages::Map tokenise{[&](const troupe::Item& item) {
    return minilm.inputs_for(item["text"].item<std::string>());
  }};
  const troupe::stages::Infer embed{
      .model = {minilm.graph, {.device = troupe::Device::parse(options.device)}},
      // Sentences share a batch only if they are about as long, so little of it is padding.
      .batching = {.max_size = options.max_batch,
                   .padding = {{"tokens"}},
                   .buckets = {8, 16, 24, 32, 48, 64, 96, 128, 192}},
  };
  return {
      runtime, {{"tokenise", tokenise}, {"embed", embed}}, {.max_requests = options.max_requests}};
}

void answer(httplib::Response& response, int status, const json& body) {
  response.status = status;
  response.set_content(body.dump(-1, ' ', false, json::error_handler_t::replace) + '\n',
                       "application/json");
}

void embed(const troupe::Pipeline& pipeline, const httplib::Request& request,
           httplib::Response& response) try {
  const std::string text = json::parse(request.body).at("text");
  const troupe::Outputs outputs =
      pipeline.submit({{"text", troupe::Tensor::scalar(text)}}, {.deadline = 30s}).wait();
  answer(response, httplib::OK_200, {{"embedding", outputs["embedding"].values<float>()}});
} catch (const json::exception& error) {
  answer(
      response, httplib::BadRequest_400,
      {{"error", fmt::format(R"(the body must be like {{"text": "Hello"}}: {})", error.what())}});
} catch (const troupe::Error& error) {
  const bool is_full = error.code() == troupe::ErrorCode::overloaded;
  if (is_full) response.set_header("Retry-After", "1");
  answer(response, is_full ? httplib::TooManyRequests_429 : httplib::ServiceUnavailable_503,
         {{"error", error.what()}});
}

json counters_of(const troupe::Pipeline& pipeline) {
  json stages;
  for (const troupe::StageCounters& stage : pipeline.counters()) {
    stages[stage.name] = {{"depth", stage.depth},
                          {"succeeded", stage.succeeded},
                          {"failed", stage.failed},
                          {"expired", stage.expired},
                          {"batch_sizes", stage.batch_sizes},
                          {"p50_ms", stage.latency.p50 / 1.0ms},
                          {"p99_ms", stage.latency.p99 / 1.0ms}};
  }
  return stages;
}

void serve(const Options& options) {
  const examples::MiniLm minilm;
  const troupe::Runtime runtime({.threads = options.threads});
  const troupe::Pipeline pipeline = make_pipeline(runtime, minilm, options);

  httplib::Server server;
  server.Post("/embed", std::bind_front(embed, std::cref(pipeline)));
  server.Get("/counters", [&](const httplib::Request& /*request*/, httplib::Response& response) {
    answer(response, httplib::OK_200, counters_of(pipeline));
  });
  server.set_payload_max_length(largest_body).set_tcp_nodelay(true);
  // A connection has a thread to itself. There are more than the pipeline has room for, so that
  // some are left to say when it is full.
  server.new_task_queue = [&] { return new httplib::ThreadPool(options.max_requests + 256); };
  // By default a second server could listen on the same port, and take half of the requests.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });

  const int port = options.port == 0                             ? server.bind_to_any_port(loopback)
                   : server.bind_to_port(loopback, options.port) ? options.port
                                                                 : -1;
  if (port < 0) {
    throw std::runtime_error(fmt::format("cannot listen on port {}; is it in use?", options.port));
  }
  std::cout << fmt::format("Listening on http://{}:{}\n", loopback, port) << std::flush;
  server.listen_after_bind();
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Serves embeddings of sentences over HTTP, to this machine only.");
  app.option_defaults()->always_capture_default();
  app.add_option("--port", options.port, "Where to listen, or 0 for any free port");
  app.add_option("--device", options.device, "Where to run: cpu, cuda or cuda:N");
  app.add_option("--threads", options.threads, "Compute threads, or 0 for all cores");
  app.add_option("--max-batch", options.max_batch, "The most sentences in a batch");
  app.add_option("--max-requests", options.max_requests,
                 "With this many under way, the answer is 429")
      ->check(CLI::Range(1, 4096));
  return examples::run_program(app, argc, argv, [&] {
    serve(options);
    return true;
  });
}
