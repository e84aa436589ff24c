troupe_sources(sources .)
troupe_layer(messaging SOURCES ${sources} USES ${CMAKE_DL_LIBS})
