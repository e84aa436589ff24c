#include "serving/protocols/metrics.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <fstream>

namespace troupe::serving {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

void observe(Family<Histogram>& family, const std::string& model, Metrics::Duration time) {
  static const Histogram::BucketBoundaries seconds{0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                   0.025,   0.05,   0.1,   0.25,   0.5,   1,
                                                   2.5,     5,      10,    25,     50,    100};
  family.Add({{"model", model}}, seconds).Observe(time.count());
}

void raise_to(Counter& counter, std::uint64_t total) {
  counter.Increment(static_cast<double>(total) - counter.Value());
}

void set(Gauge& gauge, std::size_t value) { gauge.Set(static_cast<double>(value)); }

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

struct Metrics::Families {
  Family<Counter>& counter(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Gauge>& gauge(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }
  Family<Histogram>& histogram(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Family<Counter>& requests =
      counter("troupe_requests_total", "Requests that have ended, by HTTP status.");
  Family<Histogram>& latency = histogram("troupe_request_duration_seconds",
                                         "From reading a request to its successful answer.");
  Family<Histogram>& first_token =
      histogram("troupe_first_token_seconds", "From reading a request to a reply's first token.");
  Family<Gauge>& in_flight =
      gauge("troupe_requests_in_flight", "Requests that have been accepted and not answered.");
  Family<Gauge>& waiting =
      gauge("troupe_requests_waiting", "Requests that have not started, or have no token yet.");
  Family<Counter>& tokens =
      counter("troupe_tokens_total",
              "Tokens of prompts, those of them that were cached, and those generated.");
  Family<Counter>& reloads =
      counter("troupe_reloads_total", "Attempts to swap in a changed model.");
  Counter& products =
      counter("troupe_shared_products_total", "Matrix products that served several requests.")
          .Add({});
  Counter& rows = counter("troupe_shared_rows_total", "The rows of those products.").Add({});
  Family<Gauge>& memory =
      gauge("troupe_memory_bytes", "The memory of the tensors of running requests.");
  Gauge& resident =
      gauge("process_resident_memory_bytes", "The memory of the whole process.").Add({});
  Gauge& connections = gauge("troupe_connections", "Open HTTP connections.").Add({});
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::note_request(const std::string& model, Status status, Duration time) {
  families_->requests.Add({{"model", model}, {"status", std::to_string(static_cast<int>(status))}})
      .Increment();
  if (status == Status::ok) observe(families_->latency, model, time);
}

void Metrics::note_first_token(const std::string& model, Duration time) {
  observe(families_->first_token, model, time);
}

void Metrics::note_tokens(const std::string& model, const char* kind, std::size_t count) {
  families_->tokens.Add({{"model", model}, {"kind", kind}}).Increment(static_cast<double>(count));
}

void Metrics::note_reload(const std::string& model, bool succeeded) {
  families_->reloads.Add({{"model", model}, {"result", succeeded ? "swapped" : "failed"}})
      .Increment();
}

void Metrics::note_load(const ServedModel& model) {
  set(families_->in_flight.Add({{"model", model.name}}), model.in_flight());
  set(families_->waiting.Add({{"model", model.name}}), model.waiting());
}

void Metrics::note_process(const RuntimeCounters& runtime, std::size_t connections) {
  raise_to(families_->products, runtime.shared_products);
  raise_to(families_->rows, runtime.shared_rows);
  set(families_->memory.Add({{"kind", "in_use"}}), runtime.memory_in_use);
  set(families_->memory.Add({{"kind", "idle"}}), runtime.memory_idle);
  set(families_->memory.Add({{"kind", "peak"}}), runtime.peak_memory);
  set(families_->memory.Add({{"kind", "limit"}}), runtime.memory_limit);
  set(families_->resident, resident_bytes());
  set(families_->connections, connections);
}

std::string Metrics::text() const {
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace troupe::serving
