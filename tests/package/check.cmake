# Builds and runs the application in this folder. Troupe comes from the archive that CPack makes of
# BUILD, unpacked elsewhere, or else from the repository GIT.

cmake_minimum_required(VERSION 3.22)
set(scratch "${BUILD}/package_test")
set(prefix "${scratch}/moved here")
file(REMOVE_RECURSE "${scratch}")
file(MAKE_DIRECTORY "${scratch}")

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${scratch}" OUTPUT_VARIABLE output
    ERROR_VARIABLE errors RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGN} ended with ${status}:\n${output}${errors}")
  endif()
  set(output "${output}${errors}" PARENT_SCOPE)
endfunction()

# The library prints nothing, so this is all that the program may print.
function(expect pattern)
  run(${ARGN})
  if(NOT output MATCHES "^${pattern}$")
    message(FATAL_ERROR "${ARGN} printed:\n${output}")
  endif()
endfunction()

if(NOT GIT)
  run(${CMAKE_CPACK_COMMAND} --config "${BUILD}/CPackConfig.cmake" -B archive)
  file(GLOB archive "${scratch}/archive/troupe-*.tar.gz")
  file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${scratch}/unpacked")
  file(GLOB unpacked "${scratch}/unpacked/*")
  file(RENAME "${unpacked}" "${prefix}")
  file(REMOVE_RECURSE "${scratch}/archive")
endif()

run(${CMAKE_COMMAND} -S "${CMAKE_CURRENT_LIST_DIR}" -B build -G Ninja "-DTROUPE_GIT=${GIT}"
  "-DCMAKE_PREFIX_PATH=${prefix}")
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
run(${CMAKE_COMMAND} --build build --parallel ${cores})

set(answer "float32\\[1, 2\\] {16, 0}\n")
expect("${answer}" build/application)
expect("(y: \\[1, 2\\], starting with 5\n)+" build/c_application model.onnx)
if(EXISTS "${scratch}/build/with_protobuf")
  expect("${answer}" build/with_protobuf)
else()
  message(STATUS "Left out: an application with its own protobuf, since the system has none")
endif()

string(CONCAT answers "[^\n]*{3, 4} -> ${answer}" "[^\n]*{1, 0} -> float32\\[1, 2\\] {6, 4}\n"
  "[^\n]*{1, 2, 3} -> invalid_argument: [^\n]*\"x\"[^\n]*\n" "the model's actor has exited: ")
expect("${answers}shut_down: the runtime has shut down\n" build/caf_application)
expect("${answers}[^\n]*user_shutdown[^\n]*\n"
  "${CMAKE_CURRENT_LIST_DIR}/two_processes.sh" build/caf_application)

if(GIT)
  file(GLOB_RECURSE programs "${scratch}/build/_deps/troupe-build/bin/*")
  if(programs)
    message(FATAL_ERROR "FetchContent built ${programs}")
  endif()
  return()
endif()

expect("y: ${answer}" "${prefix}/bin/troupe" run model.onnx --input x=x.npy)

file(GLOB_RECURSE library "${prefix}/libtroupe.so")
cmake_path(GET library PARENT_PATH libraries)
foreach(file IN ITEMS "${prefix}/bin/troupe" "${libraries}/libtroupe_onnx.so" build/application
    build/caf_application)
  run(ldd "${file}")
  string(REPLACE "${prefix}" "" elsewhere "${output}")
  if(elsewhere MATCHES "not found|=> /[^\n]*/(\\.deps|build)/|=> /(usr/)?lib/[^/\n]*-gnu/lib(caf|zip|bz2|prometheus)")
    message(FATAL_ERROR "${file} needs what is not in the archive:\n${output}")
  endif()
endforeach()

run(nm --dynamic --defined-only --demangle "${library}" "${libraries}/libtroupe_onnx.so"
  "${libraries}/libtroupe_caf.so")
string(REGEX REPLACE "[^\n]*troupe[^\n]*" "" foreign "${output}")
if(foreign MATCHES "[^\n]")
  message(FATAL_ERROR "the libraries export ${foreign}")
endif()

file(GLOB runtimes "${libraries}/troupe/libstdc++*" "${libraries}/troupe/libgcc_s*")
if(runtimes)
  message(FATAL_ERROR "the archive has ${runtimes}, which must be the system's")
endif()
