#include "bindings/caf/errors.hpp"

namespace troupe {

void add_message_types(caf::actor_system_config& config) {
  // These names are part of the protocol.
  config.add_message_type<Tensor>("troupe::Tensor")
      .add_message_type<NamedValues>("troupe::NamedValues")
      .add_message_type<RequestOptions>("troupe::RequestOptions")
      .add_message_type<PipelineRequestOptions>("troupe::PipelineRequestOptions")
      .add_message_type<messages::Open>("troupe::messages::Open")
      .add_message_type<messages::Push>("troupe::messages::Push")
      .add_message_type<messages::Close>("troupe::messages::Close")
      .add_message_type<messages::Cancel>("troupe::messages::Cancel")
      .add_message_type<messages::Delivered>("troupe::messages::Delivered")
      .add_message_type<messages::Ended>("troupe::messages::Ended")
      .add_message_type<ModelActor>("troupe::ModelActor")
      .add_message_type<PipelineActor>("troupe::PipelineActor");
  config.add_error_category(
      bindings::error_category,
      [](std::uint8_t code, caf::atom_value category, const caf::message& context) -> std::string {
        const std::optional<Error> error = error_of({code, category, context});
        return error ? std::string(to_string(error->code())) + ": " + error->what() : "none";
      });
}

std::string to_string(const NamedValues& values) {
  std::string text;
  for (const auto& [name, value] : values) {
    text += (text.empty() ? "" : ", ") + name + ": " + to_string(Type::of(value));
  }
  return "{" + text + "}";
}

}  // namespace troupe
