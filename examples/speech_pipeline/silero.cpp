#include "examples/speech_pipeline/silero.hpp"

#include <zip.h>

#include <fstream>
#include <memory>

#include "examples/common/hub.hpp"

namespace examples::silero {
namespace {

constexpr const char* wheel_url =
    "https://files.pythonhosted.org/packages/45/e4/"
    "5b8e7edbd7dd64c56a5f2b6794cef3479a9cf6953cd369386a94e5a45f21/silero_vad-6.3-py3-none-any.whl";
constexpr const char* member = "silero_vad/data/silero_vad.onnx";

std::string unzipped(const std::filesystem::path& wheel) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(wheel.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  zip_stat_t entry;
  if (archive && zip_stat(archive.get(), member, 0, &entry) == 0) {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen(archive.get(), member, 0), zip_fclose);
    std::string bytes(entry.size, '\0');
    if (file && zip_fread(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) {
      return bytes;
    }
  }
  throw std::runtime_error(std::string(wheel_url) + " does not hold " + member);
}

}  // namespace

std::filesystem::path fetch() {
  return cached_file("silero-vad-6.3/silero_vad.onnx", [](const std::filesystem::path& target) {
    download(wheel_url, target);
    const std::string model = unzipped(target);
    if (!(std::ofstream(target, std::ios::binary) << model << std::flush)) {
      throw std::runtime_error("cannot write " + target.string());
    }
  });
}

}  // namespace examples::silero
