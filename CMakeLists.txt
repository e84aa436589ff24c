cmake_minimum_required(VERSION 3.22)
project(Troupe VERSION 0.1.0 LANGUAGES C CXX)

option(TROUPE_BUILD_TESTS "Build the tests and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_UNITY_BUILD "Compile the files of a folder in batches, in half the time" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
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
include(CommandLines)
include(Cuda)

find_package(Threads REQUIRED)
find_package(CAF 0.17.6...<0.18 REQUIRED)
find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(fmt 11 CONFIG REQUIRED)
find_package(hwy 1.3 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)

# Dependencies from conda-forge need the newer libstdc++ that lies beside them, so their folder
# goes on the link path and the rpath of Troupe and of whatever links to it.
get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH dependency_folder)
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

add_library(troupe SHARED)
add_library(Troupe::troupe ALIAS troupe)
set_target_properties(troupe PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")
target_compile_features(troupe PUBLIC cxx_std_20)
target_include_directories(troupe PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_options(troupe PUBLIC "-L${dependency_folder}" "LINKER:-rpath,${dependency_folder}")
set(troupe_link_options "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
  "LINKER:-Bsymbolic-functions")
# The library stays loaded, because a thread of a runtime may outlive the last handle to it.
target_link_options(troupe PRIVATE ${troupe_link_options} "LINKER:-z,nodelete")

add_subdirectory(messaging)
add_subdirectory(graph)
add_subdirectory(kernels)
add_subdirectory(actors)
add_subdirectory(cli)
if(TROUPE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TROUPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
include(Install)
