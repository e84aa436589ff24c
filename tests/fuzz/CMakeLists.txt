# A project of its own, which `run` builds with clang. It compiles only what the readers need.
cmake_minimum_required(VERSION 3.22)
project(TroupeFuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")

find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Protobuf's inline code must match its library, which was built with NDEBUG.
add_compile_definitions(NDEBUG _GLIBCXX_ASSERTIONS FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
add_compile_options(-O1 -gline-tables-only -ffunction-sections -fsanitize=address,fuzzer-no-link)
# The linker drops what no reader calls, and with it the need for the rest of the library.
add_link_options(-fsanitize=address,fuzzer LINKER:--gc-sections)
include_directories("${root}" "${root}/include")
link_libraries(fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB_RECURSE messaging CONFIGURE_DEPENDS "${root}/support/*.cpp" "${root}/messaging/*.cpp")
list(FILTER messaging EXCLUDE REGEX "/buffer_pool\\.cpp$")
add_library(common STATIC ${messaging} exact_buffers.cpp harness.cpp)
set_target_properties(common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
target_link_libraries(common PUBLIC PkgConfig::zip)

# Only `check_nesting` is wanted, and instrumentation would keep the rest from being dropped.
add_library(nesting STATIC "${root}/graph/ir/body.cpp")
target_compile_options(nesting PRIVATE -fno-sanitize=all)

add_executable(tensors tensors.cpp)
target_link_libraries(tensors common)

add_executable(params params.cpp "${root}/graph/mxnet/weights.cpp")
target_link_libraries(params common)

add_executable(symbol symbol.cpp "${root}/graph/mxnet/symbol_file.cpp")
target_link_libraries(symbol nesting common)

add_executable(onnx_file onnx_file.cpp "${root}/graph/onnx/model_file.cpp"
  "${root}/graph/onnx/node_order.cpp")
set_target_properties(onnx_file PROPERTIES UNITY_BUILD ON)
target_link_libraries(onnx_file nesting common ONNX::onnx_proto protobuf::libprotobuf)

add_executable(wire wire.cpp "${root}/actors/cluster/transport/transit.cpp")
target_link_libraries(wire common)

include("${root}/cmake/Targets.cmake")
find_package(OpenSSL 3 REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
troupe_sources(sources "${root}/text")
add_library(text STATIC ${sources})
set_target_properties(text PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(text PUBLIC common OpenSSL::Crypto PkgConfig::pcre2 utf8proc::utf8proc)
foreach(reader IN ITEMS template tokenizer)
  add_executable(${reader} ${reader}.cpp)
  target_link_libraries(${reader} text)
endforeach()

find_package(ZLIB REQUIRED)
set(sources http/encodings http/json protocols/inference_request protocols/openai_requests protocols/tensor_coding)
list(TRANSFORM sources REPLACE ".+" "${root}/serving/\\0.cpp")
add_executable(request request.cpp ${sources})
target_link_libraries(request common OpenSSL::Crypto utf8proc::utf8proc ZLIB::ZLIB)

set(folders builder custom gradients ir mxnet ops serialization)
list(TRANSFORM folders PREPEND "${root}/graph/")
troupe_sources(sources ${folders})
add_library(graph_layer STATIC ${sources})
set_target_properties(graph_layer PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_compile_definitions(graph_layer PRIVATE TROUPE_PROTOBUF_LIBRARY="")
# Instrumentation would keep the code that runs a custom operator, which needs the kernels.
set_source_files_properties("${root}/graph/custom/definition.cpp" PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
add_executable(graph graph.cpp)
target_link_libraries(graph graph_layer common PkgConfig::xxhash)
