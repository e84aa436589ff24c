# Checks the layout of the tree. Run: cmake -DROOT=<source folder> -P CheckLayers.cmake

cmake_minimum_required(VERSION 3.22)

# Every folder of code, lowest first. A folder may include only itself and the folders before it. A
# name stands for a folder's own files, and not for the folders inside it.
#
#   USES     the outside libraries that it may include, by their headers' first word; FILE:WORD for one file
#   SEES     of the earlier rows, it may include only these folders and files
#   WITHOUT  public headers that it may not include
#   PLUGIN   it is loaded at run time, so a later row may include it only by naming it in SEES
macro(declare_layers)
  layer(include/troupe include/troupe/ops USES caf.hpp:caf dlpack)

  layer(support SEES include/troupe/error.hpp include/troupe/log.hpp USES fmt)

  layer(messaging/tensor USES fmt)
  layer(messaging/files USES fmt nlohmann zip)
  layer(messaging/wire USES fmt)

  layer(graph/ir graph/gradients
    graph/ops graph/ops/math graph/ops/data graph/ops/layers graph/ops/ml graph/ops/mxnet
    graph/custom graph/passes graph/builder USES fmt)
  layer(graph/mxnet USES fmt nlohmann)
  layer(graph/serialization USES fmt xxhash xxh_x86dispatch)
  layer(graph/batching graph/decoders graph/cpu graph/offload graph/cluster graph/training USES fmt)
  layer(graph/onnx graph/onnx/formulas PLUGIN USES fmt google onnx)

  layer(kernels/simd kernels/simd/products USES hwy)
  layer(kernels USES fmt)
  layer(kernels/cpu/onednn USES fmt hwy oneapi)
  layer(kernels/cpu kernels/cpu/products kernels/cpu/sparse kernels/cpu/convolution
    kernels/cpu/quantization kernels/cpu/attention kernels/cpu/recurrent kernels/cpu/normalization
    kernels/cpu/math kernels/cpu/data kernels/cpu/ml kernels/cpu/training kernels/cpu/vision
    USES fmt kissfft re2)
  layer(kernels/custom USES fmt)
  layer(kernels/cuda/device kernels/cuda kernels/cuda/ops PLUGIN
    USES cublasLt cuda cuda_runtime_api cudnn cudnn_frontend fmt nvrtc)

  # The core of the actors, which knows nothing of the features.
  layer(actors/scheduler actors/devices
    actors/nodes/observing actors/nodes actors/nodes/recorded actors/model
    WITHOUT array.hpp cluster.hpp pipeline.hpp stages.hpp training.hpp troupe.hpp worker.hpp
    USES caf fmt nlohmann)
  layer(actors/pipeline/batching actors/pipeline USES caf fmt)
  layer(actors/cluster/transport USES caf fmt openssl)
  layer(actors/cluster/client actors/cluster/worker actors/imperative actors/training USES caf fmt)
  # It puts the core and the features together.
  layer(actors USES caf fmt)

  # The C API is part of the library. It turns exceptions into errors as the rest does, and lays out
  # DLPack's tensors as its own.
  layer(bindings bindings/c SEES include support/fail.hpp messaging/tensor)
  layer(bindings/caf SEES include USES caf)
  layer(text text/tokenizer text/jinja text/chat SEES include USES fmt nlohmann openssl pcre2 utf8proc)
  layer(generation SEES include text/files.hpp text/refuse.hpp text/unicode.hpp USES fmt)
  layer(bindings/python/backend bindings/python/core bindings/python/troupe bindings/python/troupe/onnxruntime
    SEES include USES cxxabi fmt nanobind numpy Python)
  layer(serving/http serving/models serving/protocols serving SEES include
    USES boost fmt openssl prometheus utf8proc zlib)
  layer(cli cli/commands SEES include serving/server.hpp USES CLI fmt nlohmann)
  layer(examples/common examples/c_api examples/caf_actors examples/distributed_pipeline
    examples/embedding_server examples/image_pipeline examples/plugin examples/python
    examples/semantic_search examples/speech_pipeline examples/text_generation
    examples/train_character_lstm examples/train_embeddings examples/train_fashion_mnist
    examples/video_pipeline examples/voice_assistant
    SEES include
    USES caf CLI curl espeak-ng fmt indicators libavcodec libavformat libavutil libswscale nlohmann sndfile soxr vips zip zlib)

  layer(bench/harness bench/peers bench/workloads bench/suite bench/programs bench
    SEES include examples USES CLI fmt)
  layer(tests/cuda/host SEES tests/cuda/host
    USES boost cublasLt cuda cuda_bf16 cuda_fp16 cuda_runtime_api cudnn fmt library_types nvrtc)
  layer(tests/support tests/cluster tests/cluster/worker tests/decoders tests/actors
    tests/caf tests/cli tests/devices tests/examples tests/fuzz
    tests/generation tests/bindings tests/cuda tests/graph
    tests/images tests/kernels tests/lint tests/manual tests/messaging tests/package tests/peers
    tests/pipelines tests/plugins tests/programming tests/python tests/random tests/serving
    tests/stress tests/stress/thread
    tests/text tests/training tests/zoo
    SEES include support messaging graph kernels actors text generation serving examples
    USES caf catch2 CLI fmt hwy manual nlohmann onnx openssl sndfile vips zip)
endmacro()

# Any folder may include these, and the C++ standard library.
set(system arpa dlfcn fcntl linux malloc netdb netinet poll pthread sanitizer sched semaphore spawn
  stddef stdint stdio stdlib string strings sys unistd)
# In one folder. A source and its header count once, and the public headers have no limit.
set(most_modules 20)

function(layer)
  cmake_parse_arguments(PARSE_ARGV 0 row PLUGIN "" "SEES;USES;WITHOUT")
  if(row_SEES)
    list(JOIN row_SEES "|" seen)
  endif()
  list(TRANSFORM row_WITHOUT PREPEND include/troupe/)
  foreach(folder IN LISTS row_UNPARSED_ARGUMENTS)
    list(APPEND table ${folder})
    set(row_of_${folder} ${row_UNPARSED_ARGUMENTS} PARENT_SCOPE)
    set(is_plugin_${folder} ${row_PLUGIN} PARENT_SCOPE)
    set(seen_by_${folder} "${seen}" PARENT_SCOPE)
    set(used_by_${folder} ${system} ${row_USES} PARENT_SCOPE)
    set(hidden_from_${folder} ${row_WITHOUT} PARENT_SCOPE)
  endforeach()
  set(table ${table} PARENT_SCOPE)
endfunction()

function(report)
  string(CONCAT text ${ARGN})
  message(NOTICE "${text}")
  set_property(GLOBAL PROPERTY has_faults ON)
endfunction()

# Checks that `file`, which lies in `folder`, may include the project's `header`.
function(check_include file folder header)
  cmake_path(GET header PARENT_PATH home)
  list(FIND table "${home}" theirs)
  list(FIND table "${folder}" ours)
  if(folder MATCHES "^include/" AND home MATCHES "^include/")
    return()
  elseif(theirs EQUAL -1)
    set(reason "whose folder is not in the table")
  elseif(theirs GREATER ours)
    set(reason "which comes later in the table")
  elseif(home IN_LIST row_of_${folder})
    return()
  elseif(header IN_LIST hidden_from_${folder})
    set(reason "which is a feature's")
  elseif(seen_by_${folder} AND NOT header MATCHES "^(${seen_by_${folder}})(/|$)")
    string(REPLACE "|" ", " reason "since it sees only ${seen_by_${folder}}")
  elseif(is_plugin_${home} AND NOT seen_by_${folder})
    set(reason "which is inside a plugin")
  else()
    return()
  endif()
  report("${file} may not include ${header}, ${reason}")
endfunction()

# Checks each include of `file`, and notes the project's in includes_of_<file>.
function(check_file file folder)
  file(STRINGS "${ROOT}/${file}" names REGEX "^ *# *include *[<\"]")
  list(TRANSFORM names REPLACE "^[^<\"]*.([^>\"]+).*" "\\1")
  list(TRANSFORM names REPLACE "^troupe/" "include/troupe/")
  cmake_path(GET file FILENAME own)
  list(TRANSFORM used_by_${folder} REPLACE "^${own}:" "" OUTPUT_VARIABLE libraries)
  set(headers "")
  foreach(name IN LISTS names)
    string(REGEX REPLACE "[/.].*" "" word "${name}")
    if(word IN_LIST top_folders)
      check_include(${file} ${folder} "${name}")
      list(APPEND headers "${name}")
    elseif(NOT word STREQUAL name AND NOT word IN_LIST libraries)
      report("${file} may not include ${name}, which is of no library that ${folder} uses")
    endif()
  endforeach()
  set(includes_of_${file} ${headers} PARENT_SCOPE)
endfunction()

# Searches depth first from `header`, which was reached through the headers after it.
function(find_cycles header)
  list(FIND ARGN ${header} start)
  get_property(is_searched GLOBAL PROPERTY searched_${header})
  if(start GREATER -1)
    list(SUBLIST ARGN ${start} -1 cycle)
    list(JOIN cycle " -> " text)
    report("headers include each other in a cycle: ${text} -> ${header}")
  elseif(NOT is_searched)
    set_property(GLOBAL PROPERTY searched_${header} ON)
    foreach(next IN LISTS includes_of_${header})
      find_cycles(${next} ${ARGN} ${header})
    endforeach()
  endif()
endfunction()

declare_layers()

# A top folder holds code if the table names it or the build can enter it.
file(GLOB top_folders RELATIVE "${ROOT}" "${ROOT}/*/CMakeLists.txt")
list(APPEND top_folders ${table})
list(TRANSFORM top_folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES top_folders)
list(TRANSFORM top_folders REPLACE ".+" "${ROOT}/\\0/*" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE files RELATIVE "${ROOT}" ${patterns})
list(FILTER files INCLUDE REGEX "\\.(c|cpp|cu|h|hpp|cuh|py)$")
if(NOT files)
  message(FATAL_ERROR "there are no sources under '${ROOT}'")
endif()

foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET file STEM module)
  list(APPEND folders ${folder})
  list(APPEND modules_in_${folder} ${module})
  if(folder IN_LIST table AND NOT file MATCHES "\\.py$")
    check_file(${file} ${folder})
  endif()
endforeach()

list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  list(REMOVE_DUPLICATES modules_in_${folder})
  list(LENGTH modules_in_${folder} count)
  if(NOT folder IN_LIST table)
    report("${folder} is not in the table of cmake/CheckLayers.cmake")
  endif()
  if(count GREATER most_modules AND NOT folder MATCHES "^include/")
    report("${folder} has ${count} modules, and a folder may have ${most_modules}")
  endif()
endforeach()

list(FILTER files INCLUDE REGEX "\\.(h|hpp|cuh)$")
foreach(header IN LISTS files)
  find_cycles(${header})
endforeach()

get_property(has_faults GLOBAL PROPERTY has_faults)
if(has_faults)
  message(FATAL_ERROR "The tree does not follow the table of layers")
endif()
