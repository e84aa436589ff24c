# CLI11 as the target troupe_cli11, compiled once and not in each program that reads flags.

find_package(CLI11 2.4 CONFIG REQUIRED)
get_target_property(cli11_folder CLI11::CLI11 INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB definitions "${cli11_folder}/CLI/impl/*_inl.hpp")
list(TRANSFORM definitions REPLACE ".*/(CLI/impl/[^/]+)" "#include <\\1>\n")
string(CONCAT text ${definitions})
file(CONFIGURE OUTPUT cli11.cpp CONTENT "${text}")

add_library(troupe_cli11 STATIC "${PROJECT_BINARY_DIR}/cli11.cpp")
target_compile_definitions(troupe_cli11 PUBLIC CLI11_COMPILE)
target_compile_options(troupe_cli11 PRIVATE -O1)
# g++ 12 sees overlapping copies in its string handling, where there are none.
target_compile_options(troupe_cli11 PUBLIC "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>")
target_link_libraries(troupe_cli11 PUBLIC CLI11::CLI11)
