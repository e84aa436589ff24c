find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)

troupe_sources(sources batching builder cluster cpu custom decoders gradients ir mxnet offload ops
  passes serialization training)
troupe_layer(graph SOURCES ${sources} USES PkgConfig::xxhash nlohmann_json::nlohmann_json)

find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX 1.22 CONFIG REQUIRED)
target_compile_definitions(troupe_graph PRIVATE
  TROUPE_PROTOBUF_LIBRARY="$<TARGET_SONAME_FILE_NAME:protobuf::libprotobuf>")

troupe_sources(sources onnx)
add_library(troupe_onnx MODULE ${sources})
troupe_target(troupe_onnx)
target_link_libraries(troupe_onnx PRIVATE troupe fmt::fmt ONNX::onnx protobuf::libprotobuf)
target_link_options(troupe_onnx PRIVATE ${troupe_link_options} "LINKER:--no-undefined")
