troupe_sources(sources . cluster imperative observing offload pipeline)
troupe_layer(actors SOURCES ${sources}
  USES CAF::core CAF::io CAF::openssl OpenSSL::Crypto Threads::Threads nlohmann_json::nlohmann_json)
