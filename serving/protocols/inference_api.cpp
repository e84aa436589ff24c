#include "serving/protocols/inference_api.hpp"

#include <algorithm>

#include "serving/http/encodings.hpp"
#include "serving/protocols/inference_request.hpp"
#include "serving/protocols/tensor_coding.hpp"
#include "troupe/version.hpp"

namespace troupe::serving {
namespace {

/// A swap does not change it, so that it breaks no client that names the version.
constexpr std::string_view only_version = "1";
/// The protocol has no maps, so a map's keys are an output of their own.
constexpr std::string_view keys_suffix = ".keys";

/// The outputs as clients see them.
std::vector<Port> offered_outputs(const TensorModel& model, bool with_states) {
  std::vector<Port> ports;
  for (const Port& port : model.outputs()) {
    if (!with_states && std::ranges::count(model.feedback(), port.name, &Feedback::output) > 0)
      continue;
    ports.push_back(port);
    const Value::Kind kind = port.type.kind;
    if (kind != Value::Kind::string_map && kind != Value::Kind::integer_map) continue;
    ports.push_back(
        {port.name + std::string(keys_suffix),
         {kind == Value::Kind::string_map ? DType::string : DType::int64, Shape{dynamic}}});
  }
  return ports;
}

/// Null for an optional output that holds nothing.
Tensor output_named(const Outputs& outputs, const std::string& name) {
  if (!outputs.contains(name) && name.ends_with(keys_suffix)) {
    return outputs.value(name.substr(0, name.size() - keys_suffix.size())).map().keys;
  }
  const Value& value = outputs.value(name);
  if (value.is_map()) return value.map().values;
  if (value.kind() == Value::Kind::none) return {};
  if (value.is_tensor() && !datatype_of(value.tensor().dtype()).empty())
    return value.tensor().contiguous();
  refuse(Status::bad_request, "it is {}, which the protocol cannot carry",
         to_string(Type::of(value)));
}

json::array dims_of(const Shape& shape) {
  json::array dims(shape.begin(), shape.end());
  return dims;
}

/// The text of a JSON object, without its last brace.
std::string left_open(const json::object& object) {
  std::string text = json::serialize(object);
  text.pop_back();
  return text;
}

HttpResponse inference_response(const std::string& model, const InferenceRequest& request,
                                const Outputs& outputs) {
  json::object head{{"model_name", model}, {"model_version", only_version}};
  if (request.id) head["id"] = *request.id;
  std::string text = left_open(head) + R"(,"outputs":[)";
  std::string binary;
  bool has_binary = false;
  for (const InferenceRequest::Output& output : request.outputs) try {
      const Tensor tensor = output_named(outputs, output.name);
      if (!tensor) continue;
      if (text.back() != '[') text += ',';
      text += left_open({{"name", as_utf8(output.name)},
                         {"datatype", datatype_of(tensor.dtype())},
                         {"shape", dims_of(tensor.shape())}});
      if (output.is_binary) {
        const std::size_t before = binary.size();
        append_as_bytes(binary, tensor);
        text += fmt::format(R"(,"parameters":{{"binary_data_size":{}}})", binary.size() - before);
        has_binary = true;
      } else {
        append_as_json(text += R"(,"data":)", tensor);
      }
      text += '}';
    } catch (const Refusal& refusal) {
      refuse(refusal.status, "output {}: {}", in_quotes(output.name), refusal.what());
    }
  text += "]}";
  if (!has_binary) return {.body = std::move(text)};
  Headers headers{{"Inference-Header-Content-Length", std::to_string(text.size())}};
  return {Status::ok, std::move(text += binary), "application/octet-stream", std::move(headers)};
}

void settle_outputs(InferenceRequest& request, const TensorModel& model) {
  const std::vector<Port> offered = offered_outputs(model, !request.outputs.empty());
  if (request.outputs.empty()) {
    for (const Port& port : offered) request.outputs.push_back({port.name, request.prefers_binary});
    return;
  }
  for (auto output = request.outputs.begin(); output != request.outputs.end(); ++output) {
    if (std::ranges::count(offered, output->name, &Port::name) == 0) {
      refuse(Status::bad_request, "the model has no output {}", in_quotes(output->name));
    }
    if (std::ranges::find(request.outputs, output->name, &InferenceRequest::Output::name) !=
        output) {
      refuse(Status::bad_request, "output {} is asked for twice", in_quotes(output->name));
    }
  }
}

void infer(const std::shared_ptr<Call>& call, ServedModel& served) {
  const auto* const model = std::get_if<TensorModel>(&call->use(served));
  if (model == nullptr) {
    refuse(Status::bad_request, "model {} takes text, through OpenAI's API under /v1",
           in_quotes(served.name));
  }
  call->admit(1);
  call->read_body([call, model](std::string_view body) {
    const auto request = std::make_shared<InferenceRequest>(
        InferenceRequest::decode(body, call->request.header(json_length_header), model->inputs()));
    settle_outputs(*request, *model);
    request->options.deadline = call->deadline(request->options.deadline);
    if (request->step) request->step->caller = call->caller;
    const auto answer = [call, request](const Result& result) {
      call->attempt([&] {
        call->answer(inference_response(call->model().name, *request, result.outputs()));
      });
    };
    call->on_disconnect(
        model->run(std::move(request->inputs), request->step, request->options, answer));
  });
}

json::array describe_ports(const std::vector<Port>& ports, bool is_configuration) {
  json::array all;
  for (const Port& port : ports) {
    const std::string_view datatype = datatype_of(port.type.dtype);
    const json::array dims = dims_of(port.type.shape.value_or(Shape{dynamic}));
    json::object entry{{"name", as_utf8(port.name)}};
    if (is_configuration) {
      entry["data_type"] = fmt::format("TYPE_{}", datatype == "BYTES" ? "STRING"
                                                  : datatype.empty()  ? "INVALID"
                                                                      : datatype);
      entry["dims"] = dims;
      if (port.has_default || port.type.optional) entry["optional"] = true;
    } else {
      entry["datatype"] = datatype;
      entry["shape"] = dims;
    }
    all.push_back(std::move(entry));
  }
  return all;
}

json::object describe_model(const ServedModel& served, const ModelOptions& options,
                            bool is_configuration) {
  const std::shared_ptr<const ServedModel::Engine> engine = served.engine();
  const auto* const model = std::get_if<TensorModel>(engine.get());
  const std::vector<Port> none;
  json::object all{{"name", served.name}, {"platform", "troupe"}};
  all[is_configuration ? "input" : "inputs"] =
      describe_ports(model != nullptr ? model->inputs() : none, is_configuration);
  all[is_configuration ? "output" : "outputs"] =
      describe_ports(model != nullptr ? offered_outputs(*model, false) : none, is_configuration);
  if (!is_configuration) {
    all["versions"] = json::array({json::value(only_version)});
    return all;
  }
  // This says that the dims include any batch axis.
  all["max_batch_size"] = 0;
  if (model == nullptr || model->feedback().empty()) return all;
  json::array states;
  for (const Feedback& feedback : model->feedback()) {
    states.push_back({{"input_name", feedback.input}, {"output_name", feedback.output}});
  }
  all["sequence_batching"] = {
      {"max_sequence_idle_microseconds", options.sequence_timeout / std::chrono::microseconds(1)},
      {"state", states}};
  return all;
}

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

/// `path` is NAME[/versions/VERSION][/ACTION], and a name may have slashes too.
void serve_model(const std::shared_ptr<Call>& call, std::string_view path) {
  Service& service = call->service;
  std::string_view action;
  for (const std::string_view each : {"/infer", "/config", "/ready"}) {
    if (action.empty() && !service.models.contains(path) && take_suffix(path, each)) action = each;
  }
  constexpr std::string_view versions = "/versions/";
  const std::size_t name_end =
      service.models.contains(path) ? std::string_view::npos : path.rfind(versions);
  ServedModel& served = service.model_named(path.substr(0, name_end));
  if (name_end != std::string_view::npos &&
      path.substr(name_end + versions.size()) != only_version) {
    refuse(Status::not_found, "model {} has only version {}", in_quotes(served.name), only_version);
  }
  call->require_method(action == "/infer" ? "POST" : "GET");
  if (action == "/infer") return infer(call, served);
  if (action == "/ready") return call->answer_json({{"name", served.name}, {"ready", true}});
  call->answer_json(describe_model(served, service.model_options, action == "/config"));
}

}  // namespace

void serve_inference_api(const std::shared_ptr<Call>& call, std::string_view path) {
  constexpr std::string_view models = "/models/";
  if (path.starts_with(models)) return serve_model(call, path.substr(models.size()));
  if (path.empty()) {
    call->require_method("GET");
    return call->answer_json(
        {{"name", "troupe"},
         {"version", std::string(version())},
         {"extensions", json::array{"binary_tensor_data", "model_configuration", "schedule_policy",
                                    "sequence", "sequence(string_id)"}}});
  }
  if (path == "/repository/index") {
    json::array index;
    for (const auto& [name, model] : call->service.models) {
      index.push_back({{"name", name}, {"version", only_version}, {"state", "READY"}});
    }
    return call->answer_json(index);
  }
  if (path.starts_with("/repository/models/")) {
    refuse(Status::forbidden,
           "no request can load or unload a model; SIGHUP swaps in those that have changed");
  }
  call->refuse_path();
}

}  // namespace troupe::serving
