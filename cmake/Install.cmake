# Installs the library, its plugins, the headers and the command, with a package for find_package.

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Troupe")

install(TARGETS troupe EXPORT Troupe)
install(TARGETS troupe_cli)
install(TARGETS troupe_onnx LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
if(troupe_has_cuda)
  install(TARGETS troupe_cuda LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
install(DIRECTORY include/troupe TYPE INCLUDE)
install(EXPORT Troupe NAMESPACE Troupe:: FILE TroupeConfig.cmake DESTINATION "${package_folder}")

# A program written for one release works with every later one.
write_basic_package_version_file(TroupeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/TroupeConfigVersion.cmake" DESTINATION "${package_folder}")
