# A stand-in for a GPU, which tests load ahead of NVIDIA's libraries. It is never installed.

find_package(Boost CONFIG REQUIRED COMPONENTS context)

troupe_sources(sources .)
add_library(cuda_on_host MODULE ${sources})
troupe_target(cuda_on_host)
target_include_directories(cuda_on_host SYSTEM PRIVATE "${CUDNN_INCLUDE_DIR}")
target_compile_definitions(cuda_on_host PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" DRIVER_STUB="${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so"
  CUDNN_LIBRARY="${CUDNN_LIBRARY}")
# It takes only headers from the toolkit, and finds the real functions when it needs them.
target_link_libraries(cuda_on_host PRIVATE Boost::context CUDA::toolkit fmt::fmt)
