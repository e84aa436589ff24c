troupe_sources(sources . cluster custom offload ops passes)
# It uses the whole namespace of the operators, whose names would clash with those of its neighbours.
set_source_files_properties(ops/elementwise.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
troupe_layer(graph SOURCES ${sources})

find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX 1.22 CONFIG REQUIRED)

troupe_sources(sources onnx)
add_library(troupe_onnx MODULE ${sources})
troupe_target(troupe_onnx)
target_link_libraries(troupe_onnx PRIVATE troupe fmt::fmt ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(troupe_onnx PRIVATE ${troupe_link_options} "LINKER:--no-undefined")
