# Only its C++ header is used, which works in double precision and needs no library.
find_path(kissfft_folder kissfft/kissfft.hh REQUIRED)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET GLOBAL re2)

troupe_sources(interface . EXCEPT "/")
troupe_sources(sources cpu custom simd)
troupe_layer(kernels SOURCES ${interface} ${sources} USES DNNL::dnnl hwy::hwy PkgConfig::re2)
target_include_directories(troupe_kernels SYSTEM PRIVATE "${kissfft_folder}")

# KISS FFT takes half as long again if g++ vectorises its butterflies and tests each product for NaN.
set_source_files_properties(cpu/math/signal.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-vectorize;-fcx-limited-range>")

# It defines public functions, so its helpers lie outside the kernels' namespace.
set_source_files_properties(cpu/math/sampling.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Highway has each of these include itself once for each instruction set.
troupe_sources(sources simd)
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Highway would compile for every generation of x86. Three cover them: AVX-512, AVX2 and SSE2.
target_compile_definitions(troupe_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

if(troupe_has_cuda)
  add_subdirectory(cuda)
endif()
