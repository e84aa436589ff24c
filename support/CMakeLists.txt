troupe_sources(sources .)
troupe_layer(support SOURCES ${sources} USES ${CMAKE_DL_LIBS})
