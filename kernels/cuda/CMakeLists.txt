# The CUDA plugin. Its objects are a target of their own, so that tests can use them without a GPU.

# NVRTC gets the files of device/ as text.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" device/*)
set(entries "")
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${header}")
  file(READ "${PROJECT_SOURCE_DIR}/${header}" text)
  string(APPEND entries "{\"${header}\", R\"troupe(${text})troupe\"},\n")
endforeach()
configure_file(device_headers.cpp.in device_headers.cpp @ONLY)

troupe_sources(sources .)
add_library(troupe_cuda_kernels OBJECT ${sources} "${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp")
troupe_target(troupe_cuda_kernels)
set_target_properties(troupe_cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
# This code only describes work, and compiles in half the time like this.
set_source_files_properties(cudnn.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_compile_definitions(troupe_cuda_kernels PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(troupe_cuda_kernels SYSTEM PUBLIC "${CUDNN_INCLUDE_DIR}"
  PRIVATE "${CUDNN_FRONTEND_INCLUDE_DIR}")
target_link_libraries(troupe_cuda_kernels
  PUBLIC fmt::fmt CUDA::cudart CUDA::cublasLt CUDA::nvrtc "${CUDNN_LIBRARY}")

add_library(troupe_cuda MODULE)
set_target_properties(troupe_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(troupe_cuda PRIVATE troupe troupe_cuda_kernels)
target_link_options(troupe_cuda PRIVATE ${troupe_link_options} "LINKER:--no-undefined")
