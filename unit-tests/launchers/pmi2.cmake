# Through the site's PMI library: Slurm's real one, and cray_pmi.c in place of Cray's.

symheap_add_program(beside_pmi2 PLATFORM c SOURCES beside_pmi2.c scenes.c ../harness.c
  LINK -l:libpmi2.so.0)

# add_pmi2_steps(<name> "<steps of beside_pmi2.c>" <option of symheap_add_test>...)
function(add_pmi2_steps name steps)
  if(NOT "PES" IN_LIST ARGN)
    list(APPEND ARGN PES 3)
  endif()
  separate_arguments(steps)
  symheap_add_test(${launcher}.pmi2.${name} PROGRAM beside_pmi2 LAUNCHER ${launcher} ROUTES one
    ENV ${quiet_mpi} ARGS ${steps} REJECT "failed in" ${ARGN})
endfunction()

foreach(launcher hydra pals srun_pmi2 srun_cray)
  if(NOT launcher IN_LIST SYMHEAP_LAUNCHERS)
    continue()
  endif()
  add_pmi2_steps(outside "PMI2_Init shmem_init shmem_finalize PMI2_Finalize" ${passes})
  add_pmi2_steps(before "PMI2_Init shmem_init PMI2_Finalize shmem_finalize" ${passes})
  add_pmi2_steps(exit42 "PMI2_Init shmem_init exit42" STATUS 42 MATCH ${flushed} REJECT "^symheap:")
  add_pmi2_steps(early_call "PMI2_Init early_call shmem_init" STATUS nonzero
    MATCH "^symheap: PE 1: shmem_barrier_all: the library is not initialized")
  if(NOT launcher STREQUAL "hydra")
    add_pmi2_steps(inside "shmem_init PMI2_Init PMI2_Finalize shmem_finalize" ${passes})
    add_pmi2_steps(later "shmem_init shmem_finalize PMI2_Init PMI2_Finalize" ${passes})
    add_pmi2_steps(unused "shmem_init shmem_finalize" ${passes})
  endif()
  add_pmi2_steps(too_late "PMI2_Init PMI2_Finalize shmem_init" PES 1 STATUS 1
    MATCH "^symheap: PE 0: shmem_init.*(PMI_FD=[0-9]+ is not an open socket|PMI2_Init failed)")
endforeach()

# Slurm's library has the name of Cray's, and would make each process a job of one.
set(not_cray "^symheap: PE 0: .* of at least 2, but libpmi2.so.0 gives rank 0 of 1, so it is not Cray's")
if("pals" IN_LIST SYMHEAP_LAUNCHERS)
  symheap_add_failure_test(refused.slurms_library PROGRAM launched LAUNCHER none PES 1
    ENV PALS_RANKID=0 PALS_LOCAL_SIZE=2 ARGS launcher traffic STATUS 1 MATCH "${not_cray}")
endif()
if("srun_cray" IN_LIST SYMHEAP_LAUNCHERS)
  set(SYMHEAP_LAUNCHER_srun_shasta srun --mpi=cray_shasta -n)
  symheap_add_failure_test(refused.slurms_library PROGRAM launched LAUNCHER srun_shasta PES 2
    ROUTES one ARGS launcher traffic MATCH "${not_cray}")
endif()
