# What the watchdog says, and when it keeps still. reports.py runs the cases.
symheap_add_program(scenes PLATFORM c SOURCES stage.c scenes.c polls.c threads.c exits.c ../harness.c
  FLAGS -pthread -fopenmp -O1 -g)
find_package(PkgConfig REQUIRED)
foreach(mpi mpich ompi-c)
  pkg_check_modules(${mpi} REQUIRED QUIET ${mpi})
  # As a system folder it comes after ours, which matters since Open MPI has a shmem.h too.
  list(TRANSFORM ${mpi}_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE headers)
  symheap_add_program(idle-${mpi} PLATFORM c SOURCES idle_mpi.c FLAGS ${headers} LINK ${${mpi}_LDFLAGS})
endforeach()
symheap_add_program(hasty PLATFORM c SHARED SOURCES hasty.c)
symheap_add_program(names PLATFORM cxx SOURCES names.cpp FLAGS -pthread -g)
add_custom_command(TARGET names POST_BUILD
  COMMAND strip --strip-debug -o bin/names-plain bin/names
  COMMAND strip -o bin/names-stripped bin/names VERBATIM)

# Each program's path is in TEST_<PROGRAM>. Without a toolchain that is empty.
set(environment "TEST_PREFIX=${SYMHEAP_PREFIX}" "TEST_HYDRA=${SYMHEAP_HYDRA}"
                "TEST_NAMES_PLAIN=${CMAKE_CURRENT_BINARY_DIR}/bin/names-plain"
                "TEST_NAMES_STRIPPED=${CMAKE_CURRENT_BINARY_DIR}/bin/names-stripped"
                PYTHONDONTWRITEBYTECODE=1 SYCL_CACHE_PERSISTENT=1
                "SYCL_CACHE_DIR=${PROJECT_BINARY_DIR}/unit-tests/survival/jit")
if(SYMHEAP_LIBFABRIC2)
  list(APPEND environment "TEST_LIBFABRIC=${SYMHEAP_LIBFABRIC2}/lib")
endif()
if(TARGET cuda)
  get_target_property(libcuda cuda SYMHEAP_FILE)
  list(APPEND environment "TEST_LIBCUDA=${libcuda}")
endif()
add_custom_target(hangs ALL)
symheap_name_programs(hangs environment
  scenes hasty names idle-mpich idle-ompi-c queued-cxx queued-sycl queued-libcuda)
list(TRANSFORM environment PREPEND --env=)

# add_script(<name> <seconds> <configurations> <script and arguments>...)
function(add_script name seconds configurations)
  add_test(NAME ${name} CONFIGURATIONS ${configurations}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/run_job.py" --timeout=${seconds}
            ${environment} -- "${Python3_EXECUTABLE}" ${ARGN})
  math(EXPR limit "${seconds} + 30")
  set_tests_properties(${name} PROPERTIES TIMEOUT ${limit})
endfunction()

add_script(hangs-reports 600 "" reports.py)
add_script(hangs-kills 300 "" kills.py --count 4 --seed 1)
# That one fills the SYCL runtime's cache.
set_tests_properties(hangs-reports PROPERTIES DEPENDS survival-queued-sycl.np2.one)
# Only `ctest -C soak` has these.
add_script(soak-reports 1800 soak reports.py --soak)
add_script(soak-kills 86400 soak kills.py)
