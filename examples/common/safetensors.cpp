#include "examples/common/safetensors.hpp"

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace examples {
namespace {

using troupe::DType;
using troupe::Tensor;

/// The file is the length of a header, the header in JSON, and then the tensors' bytes.
Weights read_all(std::istream& file, std::uint64_t file_size) {
  const auto read = [&](std::uint64_t offset, void* bytes, std::uint64_t count) {
    file.seekg(static_cast<std::streamoff>(offset));
    if (!file.read(static_cast<char*>(bytes), static_cast<std::streamsize>(count))) {
      throw std::runtime_error("it ends too soon");
    }
  };
  std::uint64_t header_size = 0;
  read(0, &header_size, sizeof header_size);
  if (header_size > file_size) throw std::runtime_error("it is not a safetensors file");
  std::string header(header_size, '\0');
  read(sizeof header_size, header.data(), header_size);

  const std::map<std::string, DType> dtypes{
      {"F32", DType::float32}, {"F16", DType::float16}, {"BF16", DType::bfloat16}};
  const nlohmann::json entries = nlohmann::json::parse(header);
  Weights weights;
  for (const auto& [name, entry] : entries.items()) {
    const auto dtype = dtypes.find(entry.value("dtype", ""));
    if (dtype == dtypes.end()) continue;
    const troupe::Shape shape(entry.at("shape").get<std::vector<std::int64_t>>());
    Tensor tensor = Tensor::uninitialized(dtype->second, shape);
    const std::span<std::byte> bytes = tensor.edit_bytes();
    const auto [first, last] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    if (last - first != bytes.size()) throw std::runtime_error(name + " does not fill its shape");
    read(sizeof header_size + header_size + first, bytes.data(), bytes.size());
    weights[name] = tensor.cast(DType::float32);
  }
  return weights;
}

}  // namespace

Weights read_safetensors(const std::filesystem::path& path) try {
  std::ifstream file(path, std::ios::binary);
  return read_all(file, std::filesystem::file_size(path));
} catch (const std::exception& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path.string(), error.what()));
}

}  // namespace examples
