# Installs the library, its plugins, what they need, the headers and the command, with a package for
# find_package. The tree works wherever it is moved to.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/troupe")
set(needed_folder "${CMAKE_INSTALL_LIBDIR}/troupe")

install(TARGETS troupe EXPORT troupe RUNTIME_DEPENDENCY_SET needed)
install(TARGETS troupe_caf EXPORT troupe_caf)
if(TARGET troupe_text)
  install(TARGETS troupe_text EXPORT troupe RUNTIME_DEPENDENCY_SET needed)
endif()
install(TARGETS troupe_onnx RUNTIME_DEPENDENCY_SET needed LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
if(troupe_has_cuda)
  # It needs nothing more but NVIDIA's libraries, which belong to the machine.
  install(TARGETS troupe_cuda LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
if(TROUPE_BUILD_COMMAND)
  install(TARGETS troupe_cli RUNTIME_DEPENDENCY_SET needed)
endif()
install(DIRECTORY include/troupe "${PROJECT_BINARY_DIR}/include/dlpack" TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The C library stays the machine's. So do the others that every Linux has, since a process can have
# only one of each.
install(RUNTIME_DEPENDENCY_SET needed
  DIRECTORIES "${dependency_folder}"
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so" "^lib(a|t|ub)san" "^libtroupe"
  POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(stdc\\+\\+|gcc_s|ssl|crypto|z)\\.so"
  LIBRARY DESTINATION "${needed_folder}")

install(EXPORT troupe NAMESPACE troupe:: FILE troupe-targets.cmake DESTINATION "${package_folder}")
install(EXPORT troupe_caf NAMESPACE troupe:: FILE troupe-caf-targets.cmake DESTINATION "${package_folder}")
configure_file(cmake/troupe-config.cmake.in troupe-config.cmake @ONLY)
# A program written for one release builds with every later one.
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/troupe-config.cmake" "${PROJECT_BINARY_DIR}/troupe-config-version.cmake"
  cmake/FindCAF.cmake DESTINATION "${package_folder}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
