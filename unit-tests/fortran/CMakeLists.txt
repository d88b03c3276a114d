# The Fortran API, built with oshfort.

# Results are exact, so reals are compared. With traps, the library's own arithmetic must raise none.
symheap_add_program(fortran_routines PLATFORM fortran SOURCES routines.F90
  FLAGS -O0 -fcray-pointer -ffree-line-length-none -Wno-compare-reals -ffpe-trap=invalid,zero,overflow)
symheap_add_program(fortran_old PLATFORM fortran SOURCES old.f)
symheap_add_program(fortran_endings PLATFORM fortran SOURCES endings.f90 FLAGS -g -std=f2008)

set(passes MATCH "^passed$" REJECT "^symheap:" "floating-point")
symheap_add_test(fortran.routines PROGRAM fortran_routines PES 5 ${passes})
symheap_add_test(fortran.old PROGRAM fortran_old PES 3 ROUTES one each ${passes})
symheap_add_test(fortran.profile PROGRAM fortran_old PES 2 ROUTES one ENV SYMHEAP_PROFILE=1
  MATCH "shmem_comp4_sum_to_all +MAIN__")

# add_ending(<case> <regex>...)
function(add_ending case)
  symheap_add_failure_test(fortran.${case} PROGRAM fortran_endings ARGS ${case} PES 2 ROUTES one
    MATCH ${ARGN})
endfunction()

add_ending(no_such_pe "^symheap: PE 0: shmem_integer_put: PE 2 is out of range")
add_ending(no_length "^symheap: PE 0: shpalloc: the length is -7")
add_ending(no_memory "^status -2$" "^symheap: PE .: shpalloc: .*cannot allocate 8589934588 bytes")
add_ending(wait "PE 0: shmem_int4_wait at .*endings.f90:[0-9]+ waits for .*flag to be != 0")
add_ending(lock "PE 0: shmem_set_lock at .*endings.f90:[0-9]+ waits for .*lock, which PE 1 holds")

add_script_test(fortran.programs -- "${CMAKE_CURRENT_SOURCE_DIR}/programs.sh" "${SYMHEAP_PREFIX}"
                "${CMAKE_CURRENT_BINARY_DIR}/bin")
add_script_test(fortran.manual "--env=PATH=${SYMHEAP_PREFIX}/bin:$ENV{PATH}"
                -- "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/unit-tests/install/follow.py"
                "${PROJECT_SOURCE_DIR}/docs/fortran.md")
