#pragma once

#include <map>
#include <string>

#include "support/input_file.hpp"
#include "troupe/files.hpp"

namespace troupe {

/// A safetensors file whose header has been checked against its length. Errors give only the cause.
class SafetensorsFile {
 public:
  struct Entry {
    DType dtype;
    Shape shape;
    std::uint64_t offset;
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  Tensor read(const Entry& entry) const;

  std::map<std::string, Entry, std::less<>> entries;
  Metadata metadata;

 private:
  InputFile file_;
};

}  // namespace troupe
