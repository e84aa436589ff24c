# What `troupe serve` runs. It is part of the command, so the libraries need none of its dependencies.
find_package(PkgConfig REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_path(BOOST_JSON_INCLUDE_DIR boost/json.hpp REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

troupe_sources(sources http models protocols)
add_library(troupe_serving STATIC ${sources} server.cpp)
troupe_target(troupe_serving)
# Little of it is hot, and it compiles in half the time like this.
target_compile_options(troupe_serving PRIVATE -O1)
target_include_directories(troupe_serving SYSTEM PRIVATE "${BOOST_JSON_INCLUDE_DIR}")
target_link_libraries(troupe_serving PUBLIC troupe::text
  PRIVATE fmt::fmt OpenSSL::SSL PkgConfig::prometheus utf8proc::utf8proc ZLIB::ZLIB)
