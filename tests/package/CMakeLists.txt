# An application, as its authors would write it. Troupe comes from TROUPE_GIT if that is set.
cmake_minimum_required(VERSION 3.22)
project(Application C CXX)

if(TROUPE_GIT)
  include(FetchContent)
  FetchContent_Declare(troupe GIT_REPOSITORY "${TROUPE_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(troupe)
else()
  find_package(troupe REQUIRED)
  if(TARGET troupe::caf OR DEFINED CAF_INCLUDE_DIR)
    message(FATAL_ERROR "Troupe looked for CAF without being asked to")
  endif()
  find_package(troupe REQUIRED COMPONENTS caf)
endif()

add_executable(application main.cpp)
target_link_libraries(application PRIVATE troupe::troupe)

add_executable(c_application ../../examples/c_api/main.c)
target_link_libraries(c_application PRIVATE troupe::troupe)

add_executable(caf_application ../../examples/caf_actors/main.cpp)
target_link_libraries(caf_application PRIVATE troupe::caf)

# The system's protobuf is of another version than Troupe's.
find_library(OWN_PROTOBUF protobuf NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_SYSTEM_ENVIRONMENT_PATH)
if(OWN_PROTOBUF)
  add_executable(with_protobuf main.cpp)
  target_link_libraries(with_protobuf PRIVATE -Wl,--no-as-needed "${OWN_PROTOBUF}" troupe::troupe)
endif()
