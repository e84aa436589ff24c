// The body of an HTTP request, after a byte that chooses the decoder and the compression.

#include <fstream>

#include "serving/http/encodings.hpp"
#include "serving/protocols/inference_request.hpp"
#include "serving/protocols/openai_requests.hpp"
#include "serving/protocols/tensor_coding.hpp"
#include "tests/fuzz/harness.hpp"

namespace troupe::serving {
namespace {

using fuzz::insist;

/// Its JSON ends at the first null byte. Its tensors must come through both encodings unchanged.
void infer(std::string_view body) {
  const std::size_t end = body.find('\0');
  const std::vector<Port> ports{{"a", {}, {}, true},
                                {"b", {DType::float32, Shape{dynamic, 2}}, {}, true}};
  const std::string length = end != std::string_view::npos ? std::to_string(end) : "";
  for (const NamedValue& input : InferenceRequest::decode(body, length, ports).inputs) {
    const Tensor& tensor = input.value.tensor();
    if (tensor.dtype() != DType::string) fuzz::touch(tensor);
    std::string bytes;
    append_as_bytes(bytes, tensor);
    insist(tensor_from_bytes(tensor.dtype(), tensor.shape(), bytes) == tensor,
           "binary data must come back");
    std::string text;
    append_as_json(text, tensor);
    std::string again;
    try {
      append_as_json(again, tensor_from_json(tensor.dtype(), tensor.shape(), parse_json(text)));
    } catch (const Refusal& refusal) {
      insist(false, refusal.what());
    }
    insist(again == text, "JSON data must come back");
  }
}

void decode(const std::filesystem::path& path) try {
  std::ifstream file(path);
  const int choice = file.get();
  HttpRequest request{.method = "POST", .path = "", .body = {std::istreambuf_iterator(file), {}}};
  if ((choice & 4) != 0) request.headers["content-encoding"] = "gzip";
  insist(
      parse_json(json::serialize(json::value(as_utf8(percent_decoded(request.body))))).is_string(),
      "any path must make a JSON string");
  decompress(request, 1 << 16);
  switch (choice & 3) {
    case 0: return infer(request.body);
    case 1: CompletionRequest::decode_chat(parse_json(request.body)); return;
    case 2: CompletionRequest::decode_plain(parse_json(request.body)); return;
    default: EmbeddingRequest::decode(parse_json(request.body));
  }
} catch (const Refusal& refusal) {
  insist(refusal.status < Status::internal_error, "a refusal must blame the request");
}

}  // namespace
}  // namespace troupe::serving

void troupe::fuzz::read(const std::filesystem::path& path) { serving::decode(path); }
