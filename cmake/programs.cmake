# The function that builds a test, an example or a benchmark with the wrappers of a staged symheap.

find_program(SYMHEAP_HIP hipcc DOC "hipcc; without it HIP is skipped")

option(SYMHEAP_OPTIMISE_GPU "Optimise the CUDA and HIP programs, which the tests only build" OFF)

# symheap_add_program(<name> PLATFORM c|cxx|fortran|sycl|cuda|hip SOURCES <file>...
#                     [FLAGS <flag>...] [LINK <flag>...] [LIBRARIES <name>...]
#                     [DEPENDS <file>...] [SHARED])
#
# Builds bin/<name> in this folder's build folder with symheap's wrapper, at -O2, with warnings as
# errors, and again whenever a header that it includes changes. `cxx` is host C++17, which is also
# the host-thread kernel platform. `cuda` compiles any source as CUDA for sm_90, and `hip` as HIP
# for gfx90a. Those two are not optimised unless SYMHEAP_OPTIMISE_GPU or FLAGS say so.
#
#   FLAGS      go to each compilation and to the link, ahead of the wrapper's own.
#   LINK       goes to the link only.
#   LIBRARIES  are SHARED programs of this folder to link with.
#   DEPENDS    are generated files that the sources include.
#   SHARED     builds bin/lib<name>.so instead.
#
# <name> is a target, so it is unique in the project. Its property SYMHEAP_FILE is the path of the
# result. Without the platform's toolchain that is empty, and the program's tests show as skipped.
function(symheap_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED" "PLATFORM" "SOURCES;FLAGS;LINK;LIBRARIES;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "symheap_add_program(${name}): bad arguments: ${ARGN}")
  endif()

  set(wrapper "${SYMHEAP_PREFIX}/bin/oshc++")
  set(environment "")
  set(compile -std=c++17 -Wall -Wextra -Werror)
  set(link "")
  set(pic -fPIC)
  set(effort -O2)
  if(arg_PLATFORM STREQUAL "c")
    set(wrapper "${SYMHEAP_PREFIX}/bin/oshcc")
    set(compile -std=gnu11 -Wall -Wextra -Werror)
  elseif(arg_PLATFORM STREQUAL "fortran")
    set(wrapper "${SYMHEAP_PREFIX}/bin/oshfort")
    # gfortran lists dependencies only with its preprocessor.
    set(compile -cpp -Wall -Wextra -Werror)
  elseif(arg_PLATFORM STREQUAL "sycl")
    set(environment "SYMHEAP_CXX=${SYMHEAP_SYCL}/bin/icpx")
    list(APPEND compile -fsycl)
    set(link -fsycl "-Wl,-rpath,${SYMHEAP_SYCL}/lib")
  elseif(arg_PLATFORM STREQUAL "cuda")
    set(environment "SYMHEAP_CXX=${SYMHEAP_CUDA}/bin/nvcc")
    set(compile -std=c++17 -x cu -arch=sm_90 -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)
    set(link -arch=sm_90 "-L${SYMHEAP_CUDA}/lib")
    set(pic -Xcompiler=-fPIC)
  elseif(arg_PLATFORM STREQUAL "hip")
    # Naming the platform and the GPU keeps hipcc from looking for them.
    set(environment "SYMHEAP_CXX=${SYMHEAP_HIP}" HIP_PLATFORM=amd)
    list(APPEND compile -x hip --offload-arch=gfx90a)
    set(link --offload-arch=gfx90a)
  elseif(NOT arg_PLATFORM STREQUAL "cxx")
    message(FATAL_ERROR "symheap_add_program(${name}): unknown PLATFORM '${arg_PLATFORM}'")
  endif()

  if(arg_PLATFORM STREQUAL "cuda" AND NOT SYMHEAP_OPTIMISE_GPU)
    set(effort -O0 --Ofast-compile=max)
  elseif(arg_PLATFORM STREQUAL "hip" AND NOT SYMHEAP_OPTIMISE_GPU)
    set(effort -O0)
  endif()

  string(TOUPPER "SYMHEAP_${arg_PLATFORM}" toolchain)
  if(environment AND NOT ${toolchain})
    add_custom_target(${name})
    set_target_properties(${name} PROPERTIES SYMHEAP_FILE "")
    symheap_add_skipped_test(${name}.build "${toolchain} is not set")
    return()
  endif()

  set(file "${CMAKE_CURRENT_BINARY_DIR}/bin/${name}")
  if(arg_SHARED)
    set(file "${CMAKE_CURRENT_BINARY_DIR}/bin/lib${name}.so")
    list(APPEND compile ${pic})
    list(APPEND link -shared)
  endif()
  set(command "${CMAKE_COMMAND}" -E env ${environment} ${SYMHEAP_EMULATOR} "${wrapper}"
              ${effort} ${arg_FLAGS})
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/bin" "${CMAKE_CURRENT_BINARY_DIR}/objects/${name}")

  set(inputs "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source FILENAME leaf)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/objects/${name}/${leaf}.o")
    add_custom_command(OUTPUT "${object}"
      COMMAND ${command} ${compile} -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}" ${arg_DEPENDS}
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND inputs "${object}")
  endforeach()

  set(libraries "")
  foreach(library IN LISTS arg_LIBRARIES)
    get_target_property(path ${library} SYMHEAP_FILE)
    list(APPEND libraries "${path}")
  endforeach()
  add_custom_command(OUTPUT "${file}"
    COMMAND ${command} ${inputs} ${libraries} ${link} ${arg_LINK} -o "${file}"
    DEPENDS ${inputs} ${arg_LIBRARIES} "${wrapper}"
    VERBATIM)
  add_custom_target(${name} ALL DEPENDS "${file}")
  set_target_properties(${name} PROPERTIES SYMHEAP_FILE "${file}" SYMHEAP_SOURCES "${arg_SOURCES}"
                                           SYMHEAP_FLAGS "${arg_FLAGS}"
                                           SYMHEAP_PLATFORM ${arg_PLATFORM})
endfunction()

# Makes `target` depend on each of the programs that exists, and appends TEST_<PROGRAM>=PATH for it
# to the list that `list` names.
function(symheap_name_programs target list)
  foreach(program IN LISTS ARGN)
    if(TARGET ${program})
      add_dependencies(${target} ${program})
      get_target_property(file ${program} SYMHEAP_FILE)
      string(MAKE_C_IDENTIFIER "TEST_${program}" variable)
      string(TOUPPER ${variable} variable)
      list(APPEND ${list} "${variable}=${file}")
    endif()
  endforeach()
  set(${list} "${${list}}" PARENT_SCOPE)
endfunction()
