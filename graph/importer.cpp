#include "graph/importer.hpp"

#include <dlfcn.h>

#include "messaging/fail.hpp"
#include "troupe/files.hpp"

namespace troupe {
namespace ir {
namespace {

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&library_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

const Importer& load_plugin(const char* file_name) {
  void* const plugin = dlopen((library_folder() / file_name).c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* const importer = plugin != nullptr ? dlsym(plugin, "troupe_importer") : nullptr;
  if (importer == nullptr) fail(ErrorCode::io, "cannot load a plugin: {}", dlerror());
  return *static_cast<const Importer*>(importer);
}

}  // namespace

const Importer& onnx_importer() {
  static const Importer& importer = load_plugin("libtroupe_onnx.so");
  return importer;
}

}  // namespace ir

Value read_onnx_value(const std::filesystem::path& path, const Type& expected) {
  return ir::onnx_importer().read_value(path, expected);
}

}  // namespace troupe
