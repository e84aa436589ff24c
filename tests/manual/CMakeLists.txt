# Compiles the manual's code. Block N of PAGE.md becomes manual/PAGE-N.inc, and a file here must
# include it, with whatever it takes for granted.

file(GLOB surroundings CONFIGURE_DEPENDS *.c *.cpp)
set(all_text "")
foreach(file IN LISTS surroundings)
  file(READ "${file}" text)
  string(APPEND all_text "${text}")
endforeach()

file(GLOB_RECURSE pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
list(APPEND pages "${PROJECT_SOURCE_DIR}/README.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
file(GLOB stale_blocks "${PROJECT_BINARY_DIR}/manual/*.inc")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  file(READ "${page}" rest)
  set(number 0)
  while(rest MATCHES "\n```c(pp)?\n(.*)")
    set(rest "${CMAKE_MATCH_2}")
    string(FIND "${rest}" "```" length)
    string(SUBSTRING "${rest}" 0 ${length} code)
    math(EXPR number "${number} + 1")
    set(block "manual/${name}-${number}.inc")
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/${block}" CONTENT "@code@" @ONLY)
    list(REMOVE_ITEM stale_blocks "${PROJECT_BINARY_DIR}/${block}")
    if(NOT all_text MATCHES "#include \"${block}\"")
      message(SEND_ERROR "nothing in tests/manual includes ${block}")
    endif()
  endwhile()
endforeach()
# A block that has left the manual must not go on compiling from an earlier build's copy.
if(stale_blocks)
  file(REMOVE ${stale_blocks})
endif()

add_executable(manual_tests programs_test.cpp ../support/scratch.cpp)
troupe_target(manual_tests)
target_include_directories(manual_tests PRIVATE "${PROJECT_BINARY_DIR}")
target_compile_options(manual_tests PRIVATE -O0)
target_link_libraries(manual_tests PRIVATE troupe Catch2::Catch2WithMain fmt::fmt)
add_dependencies(manual_tests troupe_onnx)
catch_discover_tests(manual_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

# The other blocks are fragments, which are only compiled.
list(FILTER surroundings EXCLUDE REGEX "_test\\.cpp$")
add_library(manual OBJECT ${surroundings})
target_include_directories(manual PRIVATE "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
target_compile_options(manual PRIVATE -O0)
target_link_libraries(manual PRIVATE troupe troupe::caf fmt::fmt)

add_test(NAME "The manual's links and paths exist"
  COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/check_links.py")
