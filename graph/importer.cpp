#include "graph/importer.hpp"

#include "messaging/plugin.hpp"
#include "troupe/files.hpp"

namespace troupe {
namespace ir {

const Importer& onnx_importer() {
  static const auto& importer =
      *static_cast<const Importer*>(plugin_symbol("libtroupe_onnx.so", "troupe_importer"));
  return importer;
}

}  // namespace ir

Value read_onnx_value(const std::filesystem::path& path, const Type& expected) {
  return ir::onnx_importer().read_value(path, expected);
}

}  // namespace troupe
