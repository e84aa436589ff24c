#include "serving/protocols/inference_request.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "serving/protocols/tensor_coding.hpp"

namespace troupe::serving {
namespace {

std::size_t json_length_in(std::string_view body, std::string_view header) {
  if (header.empty()) return body.size();
  std::size_t length = 0;
  const auto [end, error] = std::from_chars(header.begin(), header.end(), length);
  if (error == std::errc() && end == header.end() && length <= body.size()) return length;
  refuse(Status::bad_request,
         "the Inference-Header-Content-Length is {}, but the body has {} bytes", in_quotes(header),
         body.size());
}

Shape shape_in(Members& input) {
  input.require("shape");
  if (input.array("shape").size() > Shape::max_rank) {
    input.reject("shape", fmt::format("has more than {} dimensions", Shape::max_rank));
  }
  Shape shape;
  for (const json::value& dim : input.array("shape")) {
    if (!dim.is_int64() || dim.get_int64() < 0)
      input.reject("shape", "must hold integers from 0 up");
    shape.push_back(dim.get_int64());
  }
  return shape;
}

void require_fit(const Port& port, DType dtype, const Shape& shape) {
  if (dtype != port.type.dtype && port.type.dtype != DType::undefined) {
    refuse(Status::bad_request, "its datatype is {}, but the model takes {}", datatype_of(dtype),
           datatype_of(port.type.dtype));
  }
  const auto fits = [](std::int64_t given, std::int64_t declared) {
    return declared == dynamic || given == declared;
  };
  const Shape declared = port.type.shape.value_or(shape);
  if (!std::ranges::equal(shape, declared, fits)) {
    refuse(Status::bad_request, "its shape is {}, but the model takes {}", to_string(shape),
           to_string(declared));
  }
}

/// Takes its bytes, if it has any, from the front of `binary`.
Tensor decode_input(Members& input, const Port& port, std::string_view& binary) {
  const DType dtype = dtype_named(input.required_text("datatype"));
  if (dtype == DType::undefined)
    input.reject("datatype", "is not one of the protocol's, such as FP32");
  const Shape shape = shape_in(input);
  Members parameters = input.object("parameters");
  const std::optional<std::int64_t> size = parameters.integer("binary_data_size", 0);
  parameters.finish();
  const json::value* const data = input.find("data");
  input.finish();
  try {
    require_fit(port, dtype, shape);
    if (size.has_value() == (data != nullptr))
      refuse(Status::bad_request, "it needs either data or a binary_data_size");
    if (!size) return tensor_from_json(dtype, shape, *data);
    if (std::cmp_greater(*size, binary.size())) {
      refuse(Status::bad_request, "its binary_data_size is {}, but the body has {} bytes left",
             *size, binary.size());
    }
    return tensor_from_bytes(dtype, shape,
                             std::exchange(binary, binary.substr(*size)).substr(0, *size));
  } catch (const std::runtime_error& error) {
    refuse(Status::bad_request, "input {}: {}", in_quotes(port.name), error.what());
  }
}

Inputs decode_inputs(Members& request, const std::vector<Port>& ports, std::string_view binary) {
  Inputs inputs;
  for (std::size_t index = 0; index < request.array("inputs").size(); ++index) {
    Members input = request.element("inputs", index);
    const std::string_view name = input.required_text("name");
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end()) {
      std::vector<std::string> names;
      for (const Port& each : ports) names.push_back(each.name);
      refuse(Status::bad_request, "the model has no input {}; it takes {}", in_quotes(name), names);
    }
    if (inputs.contains(name))
      refuse(Status::bad_request, "input {} is given twice", in_quotes(name));
    inputs.add(port->name, decode_input(input, *port, binary));
  }
  if (!binary.empty())
    refuse(Status::bad_request, "the body has {} bytes that belong to no input", binary.size());
  for (const Port& port : ports) {
    if (inputs.contains(port.name) || port.has_default || port.type.optional) continue;
    refuse(Status::bad_request, "input {} is missing", in_quotes(port.name));
  }
  return inputs;
}

std::optional<SequenceStep> step_in(Members& parameters) {
  const json::value* const id = parameters.find("sequence_id");
  SequenceStep step{{},
                    parameters.flag("sequence_start").value_or(false),
                    parameters.flag("sequence_end").value_or(false)};
  if (id == nullptr || *id == 0 || *id == "") {
    if (step.starts || step.ends) parameters.reject("sequence_id", "is missing");
    return std::nullopt;
  }
  if (!id->try_to_number<std::uint64_t>() && (!id->is_string() || id->get_string().size() > 128)) {
    parameters.reject("sequence_id", "must be an unsigned integer, or a string of up to 128 bytes");
  }
  step.id = json::serialize(*id);
  return step;
}

PipelineRequestOptions options_in(Members& parameters) {
  PipelineRequestOptions options;
  // In the protocol, 1 is the highest, and 0 is none.
  constexpr std::int64_t highest = std::numeric_limits<int>::max();
  if (const std::int64_t rank = parameters.integer("priority", 0).value_or(0)) {
    options.priority = static_cast<int>(highest - std::min(rank, highest - 1));
  }
  const std::chrono::microseconds timeout(parameters.integer("timeout", 0).value_or(0));
  if (timeout.count() > 0 && timeout < std::chrono::years(100)) options.deadline = timeout;
  return options;
}

}  // namespace

InferenceRequest InferenceRequest::decode(std::string_view body, std::string_view json_length,
                                          const std::vector<Port>& ports) {
  const std::size_t length = json_length_in(body, json_length);
  const json::value whole = parse_json(body.substr(0, length));
  Members members(whole, "");
  // The protocol lets a client add parameters of its own, so the others are not refused.
  Members parameters = members.object("parameters");
  InferenceRequest request{.inputs = decode_inputs(members, ports, body.substr(length)),
                           .prefers_binary = parameters.flag("binary_data_output").value_or(false),
                           .options = options_in(parameters),
                           .step = step_in(parameters)};
  request.id = members.text("id");
  for (std::size_t index = 0; index < members.array("outputs").size(); ++index) {
    Members output = members.element("outputs", index);
    Members form = output.object("parameters");
    request.outputs.push_back({std::string(output.required_text("name")),
                               form.flag("binary_data").value_or(request.prefers_binary)});
    form.allow_only("classification", 0);
    form.finish();
    output.finish();
  }
  members.finish();
  return request;
}

}  // namespace troupe::serving
