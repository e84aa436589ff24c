#include "messaging/plugin.hpp"

#include <dlfcn.h>

#include "messaging/fail.hpp"

namespace troupe {
namespace {

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&library_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

}  // namespace

const void* plugin_symbol(const std::filesystem::path& file, const char* symbol) {
  void* const plugin = dlopen((library_folder() / file).c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* const found = plugin != nullptr ? dlsym(plugin, symbol) : nullptr;
  if (found == nullptr) {
    fail(ErrorCode::io, "cannot load the plugin {}: {}", file.string(), dlerror());
  }
  return found;
}

}  // namespace troupe
