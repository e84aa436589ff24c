# A stand-in for a GPU, which tests load ahead of NVIDIA's libraries. It is never installed.

find_package(Boost CONFIG REQUIRED COMPONENTS context)

# Apart from the rest, since the folder with fmt's headers has those of another Boost.
add_library(cuda_threads OBJECT threads.cpp)
troupe_target(cuda_threads)
set_target_properties(cuda_threads PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(cuda_threads PUBLIC Boost::context CUDA::toolkit)

troupe_sources(sources . EXCEPT threads)
add_library(cuda_on_host MODULE ${sources})
troupe_target(cuda_on_host)
target_include_directories(cuda_on_host SYSTEM PRIVATE "${CUDNN_INCLUDE_DIR}")
target_compile_definitions(cuda_on_host PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" DRIVER_STUB="${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so"
  CUDNN_LIBRARY="${CUDNN_LIBRARY}")
# It takes only headers from the toolkit, and finds the real functions when it needs them.
target_link_libraries(cuda_on_host PRIVATE cuda_threads CUDA::toolkit fmt::fmt)
