find_package(CURL REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)

troupe_sources(sources common)
add_library(troupe_examples_common STATIC ${sources})
troupe_target(troupe_examples_common)
target_link_libraries(troupe_examples_common
  PRIVATE CURL::libcurl fmt::fmt indicators::indicators utf8proc::utf8proc)

add_executable(semantic_search semantic_search/main.cpp)
troupe_target(semantic_search)
target_link_libraries(semantic_search PRIVATE Troupe::troupe troupe_examples_common fmt::fmt)
add_dependencies(semantic_search troupe_onnx)
