troupe_sources(sources . imperative observing offload pipeline)
troupe_layer(actors SOURCES ${sources} USES CAF::core Threads::Threads nlohmann_json::nlohmann_json)
