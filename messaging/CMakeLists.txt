find_package(PkgConfig REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip)

troupe_sources(sources .)
troupe_layer(messaging SOURCES ${sources} USES nlohmann_json::nlohmann_json PkgConfig::zip)
