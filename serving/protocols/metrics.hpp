#pragma once

#include "serving/http/message.hpp"
#include "serving/models/served_model.hpp"

namespace troupe::serving {

/// What Prometheus is shown. Any thread may use it.
class Metrics {
 public:
  using Duration = std::chrono::duration<double>;

  Metrics();
  ~Metrics();

  /// `model` is empty unless it is one that is served, so that clients cannot add labels.
  void note_request(const std::string& model, Status status, Duration time);
  void note_first_token(const std::string& model, Duration time);
  /// `kind` is "prompt", "cached" or "generated".
  void note_tokens(const std::string& model, const char* kind, std::size_t count);
  void note_reload(const std::string& model, bool succeeded);

  // These are for just before `text`.
  void note_load(const ServedModel& model);
  void note_process(const RuntimeCounters& runtime, std::size_t connections);

  std::string text() const;

 private:
  struct Families;

  std::unique_ptr<Families> families_;
};

}  // namespace troupe::serving
