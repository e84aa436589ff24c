troupe_sources(sources .)
troupe_layer(messaging SOURCES ${sources} USES nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
