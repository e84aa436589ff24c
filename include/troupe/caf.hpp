#pragma once

// Models and pipelines as actors in the application's own CAF system. It needs the CMake target
// troupe::caf, and "troupe/troupe.hpp" does not include it.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/error.hpp>
#include <caf/meta/load_callback.hpp>
#include <caf/meta/type_name.hpp>
#include <caf/typed_actor.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "troupe/pipeline.hpp"

// CAF would take it for a container, and serialise it item by item.
template <>
struct caf::detail::is_serializable<troupe::NamedValues> : std::true_type {};

namespace troupe {

/// What a pipeline's actor and the owner of a stream send each other.
namespace messages {

/// Opens a stream, which the sender then owns. The options are those of `PipelineStreamOptions`.
struct Open {
  std::string key;
  int priority = 0;
  std::optional<std::chrono::nanoseconds> idle_timeout{};
  bool ends_on_failure = false;
};

/// It is answered with the item's sequence number once the pipeline has had room for the item.
struct Push {
  std::string key;
  Item item{};
  RequestOptions options{};
};

/// The items that were pushed go on, and then each stage is flushed.
struct Close {
  std::string key;
};

/// The items that were pushed end in `cancelled`, and nothing is flushed.
struct Cancel {
  std::string key;
};

/// A `Delivery`, for the owner. It has either outputs or an error.
struct Delivered {
  std::string key;
  std::uint64_t sequence = 0;
  std::string stage{};
  Outputs outputs{};
  caf::error error{};
};

/// The last that the owner hears of a stream.
struct Ended {
  std::string key;
  StreamEnd end = StreamEnd::closed;
};

/// The object that arrives over the network in place of a value that could not be serialised. A
/// model's or a pipeline's actor answers it with `unsupported`.
struct Unsent {
  std::string reason;
};

}  // namespace messages

/// Answers each request with its outputs, or with an error from `make_error`.
using ModelActor = caf::typed_actor<caf::replies_to<Inputs>::with<Outputs>,
                                    caf::replies_to<Inputs, RequestOptions>::with<Outputs>>;

/// The same for an item that gives one result, and it also serves streams.
using PipelineActor =
    ModelActor::extend<caf::replies_to<Item, PipelineRequestOptions>::with<Outputs>,
                       caf::reacts_to<messages::Open>,
                       caf::replies_to<messages::Push>::with<std::uint64_t>,
                       caf::reacts_to<messages::Close>, caf::reacts_to<messages::Cancel>>;

/// An actor that hands its requests to `model`, and waits for nothing. A requester's exit cancels
/// its requests, and the actor's own exit cancels and answers them all. It exits with `shut_down`
/// when `runtime`, which is the model's, is destroyed.
///
///     const troupe::ModelActor encoder = troupe::spawn_actor(system, runtime, model);
///     self->request(encoder, caf::infinite, troupe::Inputs{{"input_ids", ids}})
///         .then([](const troupe::Outputs& outputs) { show(outputs["embedding"]); });
ModelActor spawn_actor(caf::actor_system& system, const Runtime& runtime, Model model);

struct PipelineActorOptions {
  /// How many of a stream's pushes may wait for room. Another is answered with `overloaded`.
  std::size_t max_waiting_pushes = 1024;
};

/// The same for a pipeline, which it keeps alive. It also exits, normally, when the pipeline has
/// been closed and has finished. It takes one of `max_streams`, and throws if it cannot.
PipelineActor spawn_actor(caf::actor_system& system,
                          const std::shared_ptr<const Pipeline>& pipeline,
                          const PipelineActorOptions& options = {});

/// Lets a system's middleman carry tensors and the messages above, and has `actor_system::render`
/// explain Troupe's errors. Both ends need it.
void add_message_types(caf::actor_system_config& config);

/// An error of the category "troupe". It compares equal to its `ErrorCode`.
caf::error make_error(const Error& error);
caf::error make_error(ErrorCode code);
/// The code and the message again, or nothing for an error of another category.
std::optional<Error> error_of(const caf::error& error);

// The rest is for CAF's inspectors.

/// Such as "{x: float32[1, 2], y: int64[3]}".
std::string to_string(const NamedValues& values);

caf::error inspect(caf::serializer& sink, Tensor& tensor);
caf::error inspect(caf::deserializer& source, Tensor& tensor);
caf::error inspect(caf::serializer& sink, NamedValues& values);
caf::error inspect(caf::deserializer& source, NamedValues& values);

/// CAF does not know `std::optional`.
template <class Inspector, class... Fields>
Inspector::result_type inspect_timed(Inspector& f, const char* name,
                                     std::optional<std::chrono::nanoseconds>& time,
                                     Fields&... fields) {
  bool is_timed = time.has_value();
  caf::timespan span = time.value_or(caf::timespan());
  const auto load = [&] {
    time = is_timed ? std::optional(span) : std::nullopt;
    return caf::error();
  };
  return f(caf::meta::type_name(name), fields..., is_timed, span, caf::meta::load_callback(load));
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, RequestOptions& x) {
  return inspect_timed(f, "RequestOptions", x.deadline);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, PipelineRequestOptions& x) {
  return inspect_timed(f, "PipelineRequestOptions", x.deadline, x.priority);
}

namespace messages {

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Open& x) {
  return inspect_timed(f, "Open", x.idle_timeout, x.key, x.priority, x.ends_on_failure);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Push& x) {
  return f(caf::meta::type_name("Push"), x.key, x.item, x.options);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Close& x) {
  return f(caf::meta::type_name("Close"), x.key);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Cancel& x) {
  return f(caf::meta::type_name("Cancel"), x.key);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Delivered& x) {
  return f(caf::meta::type_name("Delivered"), x.key, x.sequence, x.stage, x.outputs, x.error);
}

template <class Inspector>
Inspector::result_type inspect(Inspector& f, Ended& x) {
  return f(caf::meta::type_name("Ended"), x.key, x.end);
}

}  // namespace messages
}  // namespace troupe
