find_package(Catch2 3 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
include(Catch)

troupe_sources(sources support)
add_library(test_support OBJECT ${sources})
troupe_target(test_support)
# The tests' own code is not hot, and compiles in half the time like this.
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC troupe Catch2::Catch2WithMain CAF::core fmt::fmt hwy::hwy
  nlohmann_json::nlohmann_json ONNX::onnx OpenSSL::SSL PkgConfig::zip protobuf::libprotobuf)

troupe_sources(sources messaging graph kernels decoders actors bindings programming training pipelines devices cluster cli text
  generation   EXCEPT cluster/worker/)
add_executable(troupe_tests ${sources})
troupe_target(troupe_tests)
target_link_libraries(troupe_tests PRIVATE test_support troupe::text)

add_executable(test_worker cluster/worker/main.cpp cluster/operators.cpp)
troupe_target(test_worker)
target_compile_options(test_worker PRIVATE -O0)
target_link_libraries(test_worker PRIVATE troupe troupe_cli11)
add_dependencies(troupe_tests troupe_cli test_worker)
target_compile_definitions(test_support PUBLIC TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# A program of its own, because it replaces operator new.
troupe_sources(sources stress EXCEPT stress/thread/)
add_executable(troupe_stress ${sources})
troupe_target(troupe_stress)
target_link_libraries(troupe_stress PRIVATE test_support)
catch_discover_tests(troupe_stress DISCOVERY_MODE PRE_TEST ADD_TAGS_AS_LABELS PROPERTIES TIMEOUT 300)

# A program of its own, which reaches CAF only as an application does.
troupe_sources(sources caf)
add_executable(caf_tests ${sources})
troupe_target(caf_tests)
target_link_libraries(caf_tests PRIVATE test_support troupe::caf)
catch_discover_tests(caf_tests DISCOVERY_MODE PRE_TEST ADD_TAGS_AS_LABELS PROPERTIES TIMEOUT 300)

foreach(source IN ITEMS plugins/from_the_future.c plugins/tally.c ../examples/plugin/scale.c)
  cmake_path(GET source STEM plugin)
  if(NOT TARGET ${plugin})
    add_library(${plugin} MODULE ${source})
    troupe_target(${plugin})
  endif()
  add_dependencies(troupe_tests ${plugin})
endforeach()

if(TROUPE_BUILD_EXAMPLES)
  troupe_sources(sources examples)
  target_sources(troupe_tests PRIVATE ${sources})
  target_link_libraries(troupe_tests PRIVATE troupe_examples_common speech_parts)

  add_test(NAME "The distributed example loses no frame" COMMAND distributed_pipeline --frames 60)
  add_test(NAME "The CNN example learns" COMMAND train_fashion_mnist --epochs 1 --examples 6400)
  add_test(NAME "The LSTM example learns" COMMAND train_character_lstm --epochs 3)
  add_test(NAME "The embedding example learns" COMMAND train_embeddings --rows 1000 --steps 500)
  set_tests_properties("The CNN example learns" PROPERTIES
    PASS_REGULAR_EXPRESSION "accuracy [78]" SKIP_REGULAR_EXPRESSION "dataset-fashion-mnist has it")
  set_tests_properties("The LSTM example learns" PROPERTIES PASS_REGULAR_EXPRESSION "loss [12]\\.")
  set_tests_properties("The embedding example learns" PROPERTIES PASS_REGULAR_EXPRESSION "accuracy (9|100)")

  # Apart from the rest, because libvips takes longer to load than most tests take to run.
  add_executable(image_tests images/image_file_test.cpp images/video_test.cpp support/scratch.cpp
    ../examples/image_pipeline/image_file.cpp)
  troupe_target(image_tests)
  target_link_libraries(image_tests PRIVATE troupe Catch2::Catch2WithMain fmt::fmt video_parts)
  catch_discover_tests(image_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endif()

if(troupe_has_cuda)
  add_subdirectory(cuda/host)
  troupe_sources(sources cuda EXCEPT cuda/host/)
  target_sources(troupe_tests PRIVATE ${sources})
  target_link_libraries(troupe_tests PRIVATE troupe_cuda_kernels)
  include(cuda/OnHost.cmake)
endif()

# The conformance tests take over a minute, and over twenty under a sanitizer.
set(seconds 300)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(seconds 3000)
endif()
catch_discover_tests(troupe_tests DISCOVERY_MODE PRE_TEST ADD_TAGS_AS_LABELS PROPERTIES TIMEOUT ${seconds})

# oneDNN chooses its instructions once in a process, and its older kernels have faults of their own.
foreach(instructions IN ITEMS SSE41 AVX2)
  add_test(NAME "Products and passes hold with ${instructions}"
    COMMAND troupe_tests "[passes],[quantization],[special],*strided pointwise*")
  set_tests_properties("Products and passes hold with ${instructions}"
    PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${instructions})
endforeach()

foreach(program IN ITEMS chat_results token_results)
  troupe_measuring_program(${program} peers/${program}.cpp)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE troupe::text nlohmann_json::nlohmann_json)
endforeach()

troupe_measuring_program(sparse_results peers/sparse_results.cpp)
target_link_libraries(sparse_results PRIVATE troupe fmt::fmt)

add_executable(replay_random_graphs random/replay.cpp)
troupe_target(replay_random_graphs)
target_link_libraries(replay_random_graphs PRIVATE troupe fmt::fmt)
add_test(NAME "Random graphs give the same results optimised, unoptimised and in float64"
  COMMAND sh -c [[[ -n "$TROUPE_PYTHON" ] || { echo "TROUPE_PYTHON names no Python with onnx"; exit 77; }; "$TROUPE_PYTHON" "$@"]]
    python ${PROJECT_SOURCE_DIR}/tests/random/random_graphs.py --count 300 --no-peer
    --program $<TARGET_FILE:replay_random_graphs>)
set_tests_properties("Random graphs give the same results optimised, unoptimised and in float64"
  PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench SKIP_RETURN_CODE 77 TIMEOUT 600)

add_subdirectory(manual)

if(TROUPE_BUILD_PYTHON)
  file(GLOB python_tests CONFIGURE_DEPENDS python/*_test.py)
  foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    add_test(NAME "Python: ${name}" COMMAND "${Python_EXECUTABLE}" -m pytest -q -rs "${file}")
    set_tests_properties("Python: ${name}" PROPERTIES
      ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python" LABELS python TIMEOUT 600 COST 50)
  endforeach()

  # The clients cannot be installed beside the packages that the other tests use.
  file(GLOB serving_tests CONFIGURE_DEPENDS serving/*_test.py)
  foreach(file IN LISTS serving_tests)
    cmake_path(GET file STEM name)
    add_test(NAME "Serving: ${name}"
      COMMAND sh -c [[[ -n "$TROUPE_CLIENTS_PYTHON" ] || { echo "TROUPE_CLIENTS_PYTHON names no Python with the clients"; exit 77; }; "$TROUPE_CLIENTS_PYTHON" "$@"]]
        python -m pytest -q -rs "${file}")
    set_tests_properties("Serving: ${name}" PROPERTIES LABELS serving SKIP_RETURN_CODE 77 TIMEOUT 600 COST 50
      ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR}/python")
  endforeach()
endif()

add_test(NAME "No include points the wrong way"
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake)
add_test(NAME "The layer check finds each kind of fault"
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/lint/layers_test.py)
find_program(CCACHE ccache)
if(CCACHE)
  add_test(NAME "Lint checks again whatever has changed or failed"
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/lint/sources_test.py)
endif()

# It is never built here. This only tells clang-tidy how to read it.
add_executable(package_application EXCLUDE_FROM_ALL package/main.cpp)
target_link_libraries(package_application PRIVATE troupe::troupe)

# Likewise for what is built only with a sanitizer.
file(GLOB sanitized CONFIGURE_DEPENDS fuzz/*.cpp stress/thread/*.cpp)
add_library(sanitized OBJECT EXCLUDE_FROM_ALL ${sanitized})
target_include_directories(sanitized PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(sanitized PRIVATE troupe fmt::fmt nlohmann_json::nlohmann_json ONNX::onnx)

if(TROUPE_INSTALL)
  add_test(NAME "An application builds against the moved archive"
    COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DCMAKE_CPACK_COMMAND=${CMAKE_CPACK_COMMAND}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
endif()
