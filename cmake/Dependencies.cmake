# Finds what the library needs, and sets dependency_folder to where oneDNN and its neighbours lie.

# Installs the list that ./dev does, but into the build folder.
function(troupe_fetch_dependencies prefix)
  set(list "${PROJECT_SOURCE_DIR}/deps/libraries.conda.txt")
  file(SHA256 "${list}" digest)
  if(EXISTS "${prefix}/installed-${digest}")
    return()
  endif()
  message(STATUS "Installing Troupe's dependencies from conda-forge into ${prefix}")
  file(REMOVE_RECURSE "${prefix}")
  if(SKBUILD)
    # pip has installed what the script needs.
    set(python "${Python_EXECUTABLE}")
  else()
    find_package(Python3 REQUIRED)
    set(installer "${PROJECT_BINARY_DIR}/installer")
    set(python "${installer}/bin/python")
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${Python3_EXECUTABLE}" -m venv --clear "${installer}")
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${python}" -m pip install --quiet
      --disable-pip-version-check -r "${PROJECT_SOURCE_DIR}/deps/installer.pip.txt")
  endif()
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${python}"
    "${PROJECT_SOURCE_DIR}/deps/install_conda.py" "${list}" "${prefix}" --for-linking)
  file(TOUCH "${prefix}/installed-${digest}")
endfunction()

# Takes pairs of a header and the Debian package that has it, and names all that are missing at once.
function(troupe_require_packages)
  find_package(PkgConfig QUIET)
  set(missing "")
  if(NOT PKG_CONFIG_FOUND)
    set(missing " pkgconf")
  endif()
  while(ARGN)
    list(POP_FRONT ARGN header package)
    unset(folder)
    find_path(folder "${header}" NO_CACHE)
    if(NOT folder)
      string(APPEND missing " ${package}")
    endif()
  endwhile()
  if(missing)
    message(FATAL_ERROR "Troupe needs system packages that are not installed. On Debian or Ubuntu, run:\n"
      "    sudo apt-get install${missing}\n")
  endif()
endfunction()

if(TROUPE_FETCH_DEPENDENCIES)
  if(troupe_has_text)
    set(for_text pcre2.h libpcre2-dev)
  endif()
  if(TROUPE_BUILD_COMMAND)
    set(for_command prometheus/registry.h prometheus-cpp-dev)
  endif()
  troupe_require_packages(${for_command} caf/actor_system.hpp libcaf-dev kissfft/kissfft.hh libkissfft-dev ${for_text}
    re2/re2.h libre2-dev openssl/ssl.h libssl-dev xxhash.h libxxhash-dev zip.h libzip-dev)
  troupe_fetch_dependencies("${PROJECT_BINARY_DIR}/dependencies")
  list(PREPEND CMAKE_PREFIX_PATH "${PROJECT_BINARY_DIR}/dependencies")
endif()

find_package(Threads REQUIRED)
find_package(CAF 0.17.6...<0.18 REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(fmt 11 CONFIG REQUIRED)
find_package(hwy 1.3 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)

get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH dependency_folder)

# The public headers include DLPack's. A copy keeps its neighbours off an application's path.
get_target_property(dlpack_folder dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
configure_file("${dlpack_folder}/dlpack/dlpack.h" include/dlpack/dlpack.h COPYONLY)
