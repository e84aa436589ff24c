# The tests that run the CUDA plugin over the stand-in for a GPU. `./dev check cuda` runs many more.

function(add_test_on_host name chosen)
  add_test(NAME "${name}" COMMAND troupe_tests "${chosen}")
  set_tests_properties("${name}" PROPERTIES TIMEOUT 600 ${ARGN} ENVIRONMENT
    "LD_PRELOAD=$<TARGET_FILE:cuda_on_host>;XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cuda_on_host")
endfunction()

function(add_planted_fault fault message)
  add_test_on_host("The stand-in for a GPU catches ${fault}" "planted: ${fault}"
    LABELS planted PASS_REGULAR_EXPRESSION "CUDA on the host: .*${message}")
endfunction()

add_dependencies(troupe_tests cuda_on_host troupe_cuda)
add_test_on_host("The CUDA plugin works on the host" [quick] COST 100)
add_planted_fault("an index that is one too high" "wrote outside a block of 40 bytes")
add_planted_fault("an index that is far too high" "touched memory that is not its own")
add_planted_fault("a misaligned load" "made a misaligned access")
add_planted_fault("a barrier that some threads miss" "wait for others which never come")
add_planted_fault("an allocation under capture" "an allocation on a stream that is being captured")
