#pragma once

#include <memory>

#include "serving/http/options.hpp"
#include "serving/models/options.hpp"

namespace troupe::serving {

struct ServerOptions {
  /// Each model's file or folder, by its name.
  std::map<std::string, std::filesystem::path> models{};
  ModelOptions model{};
  HttpOptions http{};
};

/// Serves models over HTTP, by the Open Inference Protocol and OpenAI's API.
class Server {
 public:
  /// Loads the models, and then listens. The runtime must outlast it.
  Server(const Runtime& runtime, ServerOptions options);
  /// Cancels the requests that are left.
  ~Server();

  /// HOST:PORT, with the port that it got.
  std::string address() const;
  std::size_t requests_in_flight() const;

  /// Swaps in the models whose files have changed, and returns a line to log about each. One that
  /// cannot be loaded stays as it was.
  std::vector<std::string> reload();
  /// Takes no more connections, and says whether all requests have been answered within `timeout`.
  bool drain(std::chrono::nanoseconds timeout);

 private:
  class Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::serving
