cmake_minimum_required(VERSION 3.22)
project(troupe VERSION 0.1.0 LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(is_subproject OFF)
else()
  set(is_subproject ON)
endif()
option(TROUPE_BUILD_TESTS "Build the tests and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_BUILD_COMMAND "Build the troupe command" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_BUILD_TEXT "Build troupe::text, which the command and the examples need" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_INSTALL "Have cmake --install install Troupe" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_FETCH_DEPENDENCIES "Install conda-forge's libraries into the build folder" ${is_subproject})
option(TROUPE_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_UNITY_BUILD "Compile the files of a folder in batches, in half the time" ON)

# Unless a build type is chosen, Troupe is optimised. An application's own code stays as it is.
if(CMAKE_BUILD_TYPE OR CMAKE_CONFIGURATION_TYPES)
elseif(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
else()
  string(APPEND CMAKE_C_FLAGS " ${CMAKE_C_FLAGS_RELEASE}")
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

include(GNUInstallDirs)
include(Targets)
include(Dependencies)
include(Cuda)

file(RELATIVE_PATH from_programs "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/troupe" "$ORIGIN/${from_programs}" "$ORIGIN/${from_programs}/troupe")

add_library(troupe SHARED)
add_library(troupe::troupe ALIAS troupe)
set_target_properties(troupe PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")
target_compile_features(troupe PUBLIC cxx_std_20)
target_include_directories(troupe PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
# Libraries from conda-forge need the newer libstdc++ that lies beside them. A process has only one,
# so whatever links to Troupe has to take that one too.
if(EXISTS "${dependency_folder}/libstdc++.so.6" AND NOT dependency_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  set(installed "$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/troupe")
  target_link_libraries(troupe PUBLIC
    "$<BUILD_INTERFACE:${dependency_folder}/libstdc++.so.6>"
    "$<INSTALL_INTERFACE:${installed}/libstdc++.so.6>")
  target_link_options(troupe INTERFACE "$<INSTALL_INTERFACE:LINKER:-rpath,${installed}>")
endif()
set(troupe_link_options "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
  "LINKER:-Bsymbolic-functions")
# The library stays loaded, because a thread of a runtime may outlive the last handle to it.
target_link_options(troupe PRIVATE ${troupe_link_options} "LINKER:-z,nodelete")
# The older kind of rpath also serves the libraries that it needs, some of which have none.
target_link_options(troupe PRIVATE "LINKER:--disable-new-dtags")

add_subdirectory(support)
add_subdirectory(messaging)
add_subdirectory(graph)
add_subdirectory(kernels)
add_subdirectory(actors)
add_subdirectory(bindings)
if(TROUPE_BUILD_TEXT OR TROUPE_BUILD_COMMAND OR TROUPE_BUILD_EXAMPLES OR TROUPE_BUILD_TESTS)
  add_subdirectory(text)
  add_subdirectory(generation)
endif()
if(TROUPE_BUILD_COMMAND OR TROUPE_BUILD_EXAMPLES OR TROUPE_BUILD_TESTS)
  include(CommandLines)
  add_subdirectory(cli)
endif()
if(TROUPE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TROUPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
if(TROUPE_INSTALL)
  include(Install)
endif()
