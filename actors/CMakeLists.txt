troupe_sources(sources . offload)
troupe_layer(actors SOURCES ${sources} USES CAF::core Threads::Threads)
