#pragma once

#include <troupe/generator.hpp>

namespace examples {

/// `model` is a folder that an exporter wrote. Or else it is a Hugging Face repository with a model
/// of Llama's architecture, whose decoder is then written from its weights, in 8 bits.
troupe::Generator load_chat_model(const troupe::Runtime& runtime, const std::string& model);

}  // namespace examples
