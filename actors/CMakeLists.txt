troupe_sources(sources .)
troupe_layer(actors SOURCES ${sources} USES CAF::core Threads::Threads)
