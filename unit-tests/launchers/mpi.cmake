# Beside MPI: MPICH under the launchers of PMI-1, and Open MPI under those of PMIx.

find_package(PkgConfig REQUIRED)
set(mpi_of_hydra mpich)
set(mpi_of_srun_pmi2 mpich)
set(mpi_of_openmpi ompi-c)
set(mpi_of_srun_pmix ompi-c)

# add_steps(<name> <thread level> "<steps of beside_mpi.c>" <option of symheap_add_test>...)
function(add_steps name level steps)
  separate_arguments(steps)
  symheap_add_test(${launcher}.mpi.${name} PROGRAM beside_${mpi} LAUNCHER ${launcher}
    ENV ${quiet_mpi} ARGS ${level} ${steps} REJECT "failed in" ${ARGN})
endfunction()

foreach(launcher IN LISTS SYMHEAP_LAUNCHERS)
  set(mpi "${mpi_of_${launcher}}")
  if(NOT mpi)
    continue()
  elseif(NOT TARGET beside_${mpi})
    pkg_check_modules(${mpi} REQUIRED QUIET ${mpi})
    # As a system folder it comes after ours, which matters since Open MPI has a shmem.h too.
    list(TRANSFORM ${mpi}_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE headers)
    symheap_add_program(beside_${mpi} PLATFORM c SOURCES beside_mpi.c scenes.c ../harness.c
      FLAGS ${headers} LINK ${${mpi}_LDFLAGS})
  endif()

  set(near PES 2 ROUTES one)
  set(far PES 2 ROUTES two)
  set(ended MATCH "^PE 0 left this" "^PE 1 left this" REJECT "^symheap:")
  add_steps(outside 0 "MPI_Init shmem_init shmem_finalize MPI_Finalize" ${far} ${passes})
  add_steps(before 1 "MPI_Init shmem_init MPI_Finalize shmem_finalize" ${near} ${passes})
  add_steps(after 2 "shmem_init MPI_Init shmem_finalize MPI_Finalize" ${near} ${passes})
  add_steps(inside 3 "shmem_init MPI_Init MPI_Finalize shmem_finalize" ${far} ${passes})
  add_steps(later 0 "shmem_init shmem_finalize MPI_Init MPI_Finalize shmem_init shmem_finalize"
    ${near} ${passes})
  add_steps(unused 0 "shmem_init shmem_finalize" ${near} ${passes})
  add_steps(exit0 0 "MPI_Init atexit allgather exit0" ${near} ${ended})
  add_steps(exit42 3 "shmem_init MPI_Init exit42" ${near} STATUS 42 ${ended})
  add_steps(long_wait 0 "MPI_Init shmem_init long_wait" ${near} ENV SYMHEAP_WARN_AFTER=0.5
    MATCH "PE 1.* shmem_long_wait_until")
  if(launcher MATCHES "^(hydra|srun_pmi2)$")
    add_steps(too_late 0 "MPI_Init MPI_Finalize shmem_init" PES 1 STATUS 1
      MATCH "^symheap: PE 0: .*make the first shmem_init before it")
  else()
    add_steps(earlier 0 "MPI_Init linger MPI_Finalize shmem_init shmem_finalize" PES 2 7 ROUTES one
      ${passes})
  endif()
  if(launcher STREQUAL "openmpi")
    # Six PEs make two levels of fences.
    add_steps(miscounted 0 "MPI_Init MPI_Finalize hang_up shmem_init shmem_finalize" PES 6
      ROUTES one ${passes})
  endif()
  if(NOT launcher MATCHES "^srun")
    # The launcher must still see a rank leave MPI, or the other would wait for ever.
    add_steps(deserted 0 "shmem_init MPI_Init shmem_finalize desert" ${near} STATUS nonzero)
  endif()
endforeach()

# MPICH speaks PMI-1 although libpmi2 is loaded. symheap can tell that only once MPI has started.
if("srun_libpmi2" IN_LIST SYMHEAP_LAUNCHERS)
  set(launcher srun_libpmi2)
  set(mpi mpich)
  add_steps(outside 0 "MPI_Init shmem_init shmem_finalize MPI_Finalize" ${near} ${passes})
  add_steps(other_version 0 "shmem_init MPI_Init" PES 1 STATUS nonzero
    MATCH "^symheap: MPI_Init: this MPI speaks PMI-1, but shmem_init has spoken PMI-2")
endif()

# A program of MPI alone, under oshrun. MPICH joins through its PMI, and Open MPI cannot.
foreach(mpi mpich ompi-c)
  if(TARGET beside_${mpi})
    list(TRANSFORM ${mpi}_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE headers)
    symheap_add_program(only_${mpi} PLATFORM c SOURCES only_mpi.c FLAGS ${headers}
      LINK ${${mpi}_LDFLAGS})
  endif()
endforeach()
if("hydra" IN_LIST SYMHEAP_LAUNCHERS)
  symheap_add_test(oshrun.mpich PROGRAM only_mpich PES 2 ROUTES one ENV ${quiet_mpi}
    MATCH "^rank 1 of 2$" REJECT "^symheap:")
endif()
if("openmpi" IN_LIST SYMHEAP_LAUNCHERS)
  set(SYMHEAP_LAUNCHER_wrapped sh -c [[exec "$0" -np "$1" sh -c '"$@" && true' sh "$2" "$3"]]
    "${SYMHEAP_PREFIX}/bin/oshrun")
  symheap_add_test(oshrun.open_mpi PROGRAM only_ompi-c LAUNCHER wrapped PES 2 ROUTES one
    ENV ${quiet_mpi} OMPI_MCA_ess_singleton_isolated=1 ARGS "no PE has joined"
    MATCH "^symheap: oshrun: .*only_ompi-c. is linked to libmpi.so")
endif()
