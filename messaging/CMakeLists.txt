troupe_sources(sources .)
troupe_layer(messaging SOURCES ${sources})
