# What Troupe's own targets have in common.

# Compiles `target` with the project's warnings, and lets it include from the source root.
function(troupe_target target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>"
    "$<$<BOOL:${TROUPE_WERROR}>:$<IF:$<COMPILE_LANGUAGE:CUDA>,-Werror=all-warnings,-Werror>>")
endfunction()

# troupe_layer(NAME SOURCES file... [USES library...])
# One layer of libtroupe, as the target troupe_NAME.
function(troupe_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(troupe_${name} OBJECT ${layer_SOURCES})
  troupe_target(troupe_${name})
  set_target_properties(troupe_${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    VISIBILITY_INLINES_HIDDEN ON)
  # Calls inside the library may then be inlined, and skip the dynamic linker's table.
  target_compile_options(troupe_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(troupe_${name} PRIVATE fmt::fmt ${layer_USES})
  target_link_libraries(troupe PRIVATE troupe_${name})
endfunction()

# troupe_sources(VARIABLE folder...)
# The .cpp files directly inside each folder.
function(troupe_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
