# Installs the build into a scratch prefix, and uses it from there as an application would.

set(scratch "${BUILD}/package_test")
file(REMOVE_RECURSE "${scratch}")

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY OUTPUT_VARIABLE output)
  set(output "${output}" PARENT_SCOPE)
endfunction()

run(${CMAKE_COMMAND} --install "${BUILD}" --prefix "${scratch}/prefix")
run(${CMAKE_COMMAND} -S "${CMAKE_CURRENT_LIST_DIR}" -B "${scratch}/build" -G "${GENERATOR}"
  "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}"
  "-DCMAKE_PREFIX_PATH=${scratch}/prefix")
run(${CMAKE_COMMAND} --build "${scratch}/build")
run("${scratch}/build/application")
if(NOT output STREQUAL "float32[1, 2] {11, 0}\n")
  message(FATAL_ERROR "the application printed ${output}")
endif()

# Only the installed plugin can say this.
execute_process(COMMAND "${scratch}/prefix/bin/troupe" inspect "${CMAKE_CURRENT_LIST_FILE}"
  ERROR_VARIABLE error)
if(NOT error MATCHES "is not an ONNX model")
  message(FATAL_ERROR "the installed command printed ${error}")
endif()
