troupe_sources(sources scheduler devices nodes model cluster imperative pipeline training)
troupe_layer(actors SOURCES ${sources} runtime.cpp
  USES CAF::core CAF::io CAF::openssl OpenSSL::SSL Threads::Threads nlohmann_json::nlohmann_json)
# CAF calls libssl, and Troupe only libcrypto. Naming both takes them from the same OpenSSL.
target_link_options(troupe PRIVATE "LINKER:--no-as-needed")
