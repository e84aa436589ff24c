# Fails if an include points the wrong way. Run: cmake -DROOT=<source folder> -P CheckLayers.cmake

cmake_minimum_required(VERSION 3.22)

# What each folder may include, besides the standard library, the system and the public API.
# A file goes by the first folder here that holds it.
set(folders include messaging graph/onnx graph kernels/cuda kernels actors cli examples bench)
set(may_include_include "")
set(may_include_messaging messaging fmt nlohmann)
set(may_include_graph graph ${may_include_messaging})
set(may_include_graph/onnx ${may_include_graph} onnx google)
set(may_include_kernels kernels ${may_include_graph} hwy oneapi)
set(may_include_kernels/cuda kernels ${may_include_graph} cub thrust)
set(may_include_actors actors kernels ${may_include_graph} caf netinet openssl)
set(may_include_cli cli fmt CLI nlohmann)
set(may_include_examples examples fmt CLI curl vips indicators nlohmann)
set(may_include_bench bench examples fmt netinet)

set(checked "")
foreach(folder IN LISTS folders)
  file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/${folder}/*.[ch]pp" "${ROOT}/${folder}/*.cu*")
  list(REMOVE_ITEM files ${checked})
  list(APPEND checked ${files})
  foreach(file IN LISTS files)
    file(STRINGS "${ROOT}/${file}" lines REGEX "^#include [<\"][^/>\"]+/")
    foreach(line IN LISTS lines)
      string(REGEX REPLACE "^#include .([^/]+)/.*" "\\1" source "${line}")
      if(NOT source MATCHES "^(troupe|sys)$" AND NOT source IN_LIST may_include_${folder})
        message(SEND_ERROR "${file} may not have ${line}")
      elseif(line MATCHES "(graph/onnx|kernels/cuda)/" AND NOT folder STREQUAL CMAKE_MATCH_1)
        message(SEND_ERROR "${file} may not reach into a plugin with ${line}")
      endif()
    endforeach()
  endforeach()
endforeach()

if(NOT checked)
  message(FATAL_ERROR "there are no sources under '${ROOT}'")
endif()
