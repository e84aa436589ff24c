#include "messaging/plugin.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "messaging/fail.hpp"

namespace troupe {
namespace {

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&library_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

}  // namespace

const void* plugin_symbol(const char* file_name, const char* symbol) {
  void* const plugin = dlopen((library_folder() / file_name).c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* const found = plugin != nullptr ? dlsym(plugin, symbol) : nullptr;
  if (found == nullptr) fail(ErrorCode::io, "cannot load the plugin {}: {}", file_name, dlerror());
  return found;
}

}  // namespace troupe
