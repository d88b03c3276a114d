# The bitcode, and symheap.triton over it.
symheap_add_program(bitcode-blocks PLATFORM cxx SOURCES blocks.cpp ../harness.c FLAGS -O0)
symheap_add_test(bitcode-blocks PES 1 3 MATCH "^passed$" REJECT "^symheap:")

# Debian 12's hipcc brings this clang.
find_program(SYMHEAP_CLANG clang++-15)
if(SYMHEAP_CLANG OR "$ENV{CI}" STREQUAL "true")
  add_test(NAME bitcode-is-current
    COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/device/bitcode/generate.py" --check
            "--prefix=${SYMHEAP_PREFIX}")
else()
  symheap_add_skipped_test(bitcode-is-current "there is no clang++-15")
endif()

# add_triton_test(<name> <options of symheap_add_python_test>...)
function(add_triton_test name)
  symheap_add_python_test(triton-${name} NEEDS SYMHEAP_TRITON SCRIPT triton_${name}.py ${ARGN}
                          ENV "TRITON_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
endfunction()

add_triton_test(compiled LAUNCHER none PES 1 TIMEOUT 300 MATCH "^OK$")
add_triton_test(calls ARGS cpu PES 3 ENV TRITON_INTERPRET=1 MATCH "^passed$" REJECT "^symheap:")
add_triton_test(ctrl_c STATUS 130 TIMEOUT 30 PES 1 ENV TRITON_INTERPRET=1)

if(TARGET cuda)
  add_custom_target(triton-driver ALL DEPENDS cuda)
  get_target_property(driver cuda SYMHEAP_FILE)
  cmake_path(GET driver PARENT_PATH driver_folder)
  add_triton_test(attach PES 1 ENV "LD_LIBRARY_PATH=${driver_folder}" MATCH "^OK$")
else()
  symheap_add_skipped_test(triton-attach "SYMHEAP_CUDA is not set")
endif()

if(SYMHEAP_PYTHON AND SYMHEAP_TRITON)
  symheap_run_early(triton-compiled.np1.one)
  cmake_path(GET Python3_EXECUTABLE PARENT_PATH python_folder)
  add_script_test(triton-manual "--env=PYTHONPATH=${SYMHEAP_PYTHON}:${SYMHEAP_TRITON}"
    "--env=PATH=${SYMHEAP_PREFIX}/bin:${python_folder}:$ENV{PATH}" --env=PYTHONDONTWRITEBYTECODE=1
    -- "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/unit-tests/install/follow.py"
       "${PROJECT_SOURCE_DIR}/docs/triton.md")
endif()
