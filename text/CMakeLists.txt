# troupe::text is a library of its own, so that only those who link to it need PCRE2 and utf8proc.
find_package(utf8proc CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)

troupe_sources(sources .)
troupe_library(text ${sources})
target_compile_options(troupe_text PRIVATE -O2 -fno-semantic-interposition)
target_link_libraries(troupe_text PUBLIC troupe
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::pcre2 utf8proc::utf8proc)
target_link_options(troupe_text PRIVATE ${troupe_link_options} "LINKER:--disable-new-dtags")
