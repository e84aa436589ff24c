# What Troupe's own targets have in common.

# Compiles `target` with the project's warnings, and lets it include from the source root.
function(troupe_target target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow
    # It takes each file of a unity build for a header.
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>"
    "$<$<BOOL:${TROUPE_WERROR}>:-Werror>")
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${TROUPE_UNITY_BUILD}
    UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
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

# troupe_library(NAME file...)
# A shared library beside libtroupe, as the target troupe_NAME, which applications link as troupe::NAME.
function(troupe_library name)
  add_library(troupe_${name} SHARED ${ARGN})
  add_library(troupe::${name} ALIAS troupe_${name})
  troupe_target(troupe_${name})
  set_target_properties(troupe_${name} PROPERTIES
    EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}
    VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# troupe_measuring_program(NAME file...)
# One that only benchmarks and long checks run. It is built by the target measuring_programs.
function(troupe_measuring_program name)
  add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
  troupe_target(${name})
  if(NOT TARGET measuring_programs)
    add_custom_target(measuring_programs)
  endif()
  add_dependencies(measuring_programs ${name})
endfunction()

# troupe_sources(VARIABLE folder... [EXCEPT pattern])
# The .cpp files in each folder and in those inside it. A unity build compiles eight of them at a time,
# so a name in an unnamed namespace must be unique among the files of one folder that is named here.
function(troupe_sources variable)
  cmake_parse_arguments(PARSE_ARGV 1 argument "" EXCEPT "")
  set(all "")
  foreach(folder IN LISTS argument_UNPARSED_ARGUMENTS)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${folder}/*.cpp")
    if(argument_EXCEPT)
      list(FILTER sources EXCLUDE REGEX "${argument_EXCEPT}")
    endif()
    list(APPEND all ${sources})
    string(MAKE_C_IDENTIFIER "${folder}" name)
    set(count 0)
    foreach(source IN LISTS sources)
      math(EXPR batch "${count} / 8")
      math(EXPR count "${count} + 1")
      # Only under this name does clang's analyser look into the files that a batch includes.
      set_property(SOURCE "${source}" PROPERTY UNITY_GROUP UnifiedSource_${name}_${batch})
    endforeach()
  endforeach()
  set(${variable} ${all} PARENT_SCOPE)
endfunction()
