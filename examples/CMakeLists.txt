find_package(CLI11 2.4 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(vips REQUIRED IMPORTED_TARGET GLOBAL vips-cpp>=8.13)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

troupe_sources(sources common)
add_library(troupe_examples_common STATIC ${sources})
troupe_target(troupe_examples_common)
target_link_libraries(troupe_examples_common
  PUBLIC Troupe::troupe fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl indicators::indicators utf8proc::utf8proc ${PCRE2_LIBRARY})

foreach(example IN ITEMS image_pipeline semantic_search text_generation)
  troupe_sources(sources ${example})
  add_executable(${example} ${sources})
  troupe_target(${example})
  target_link_libraries(${example} PRIVATE troupe_examples_common CLI11::CLI11)
  add_dependencies(${example} troupe_onnx)
endforeach()
target_link_libraries(image_pipeline PRIVATE PkgConfig::vips)

# A plugin needs one header, and links to nothing.
add_library(scale MODULE plugin/scale.c)
troupe_target(scale)
