#include "graph/serialization/importer.hpp"

#include "support/plugin.hpp"
#include "troupe/files.hpp"

namespace troupe {
namespace ir {

namespace {

/// An application's own protobuf has the same symbols as the plugin's, and would be used in its
/// place.
Lookup lookup_for_onnx() {
  const auto protobuf = provider_of("_ZN6google8protobuf23ShutdownProtobufLibraryEv");
  return protobuf.empty() || protobuf.filename() == TROUPE_PROTOBUF_LIBRARY ? Lookup::in_process
                                                                            : Lookup::in_plugin;
}

}  // namespace

const Importer& onnx_importer() {
  static const auto& importer = *static_cast<const Importer*>(
      plugin_symbol("libtroupe_onnx.so", "troupe_importer", lookup_for_onnx()));
  return importer;
}

}  // namespace ir

Value read_onnx_value(const std::filesystem::path& path, const Type& expected) {
  return ir::onnx_importer().read_value(path, expected);
}

}  // namespace troupe
