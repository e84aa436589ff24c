# troupe::caf is a library of its own, so that only those who link to it need CAF's headers.
troupe_sources(sources .)
add_library(troupe_caf SHARED ${sources})
add_library(troupe::caf ALIAS troupe_caf)
troupe_target(troupe_caf)
set_target_properties(troupe_caf PROPERTIES
  EXPORT_NAME caf
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  VISIBILITY_INLINES_HIDDEN ON)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT TROUPE_INSTALL)
  set_target_properties(troupe_caf PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_link_libraries(troupe_caf PUBLIC troupe CAF::core CAF::io Threads::Threads)
# It stays loaded, because a runtime's thread may be in one of its callbacks.
target_link_options(troupe_caf PRIVATE ${troupe_link_options} "LINKER:-z,nodelete")
