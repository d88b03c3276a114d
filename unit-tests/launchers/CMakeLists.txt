# Each way to start a job. `make slurm`, `make prrte` and `make torchrun` configure this folder
# for theirs. `own` is the ways that need no launcher.
set(SYMHEAP_LAUNCHERS hydra openmpi pals own)
if(SYMHEAP_ONLY_LAUNCHERS)
  set(SYMHEAP_LAUNCHERS ${SYMHEAP_ONLY_LAUNCHERS})
endif()

# This stands in for Cray's libpmi2.so.0.
symheap_add_program(cray_pmi PLATFORM c SOURCES cray_pmi.c SHARED)
get_target_property(library cray_pmi SYMHEAP_FILE)
set(cray "${CMAKE_CURRENT_BINARY_DIR}/cray")
file(MAKE_DIRECTORY "${cray}")
file(CREATE_LINK "${library}" "${cray}/libpmi2.so.0" SYMBOLIC)

# Each is followed by the number of PEs.
set(SYMHEAP_LAUNCHER_openmpi mpirun.openmpi -np)
set(SYMHEAP_LAUNCHER_pals
  "${CMAKE_CURRENT_LIST_DIR}/pals.sh" "${SYMHEAP_PREFIX}/bin/oshrun" "${cray}" -np)
set(SYMHEAP_LAUNCHER_prrte prterun --map-by :OVERSUBSCRIBE -n)
set(SYMHEAP_LAUNCHER_srun_cray
  bash -c [[exec srun --mpi=cray_shasta -n "$1" env "LD_LIBRARY_PATH=$0" "${@:2}"]] "${cray}")
set(SYMHEAP_LAUNCHER_srun_libpmi2 srun --mpi=pmi2 --export=ALL,LD_PRELOAD=libpmi2.so.0 -n)
set(SYMHEAP_LAUNCHER_srun_pmi2 srun --mpi=pmi2 -n)
set(SYMHEAP_LAUNCHER_srun_pmix srun --mpi=pmix -n)
set(SYMHEAP_LAUNCHER_torchrun torchrun --standalone --no-python --nproc-per-node)

# These keep the MPIs on loopback, let them run as root on few cores, and shorten their start.
# Leave odls_base_sigkill_timeout alone: at 0, mpirun may kill a PE that is connecting, and hang.
set(quiet_mpi
  HYDRA_LAUNCHER=fork HYDRA_IFACE=lo UCX_TLS=sm,self HWLOC_COMPONENTS=-gl,-opencl,-pci,-linuxio
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
  OMPI_MCA_mpi_yield_when_idle=1 PRTE_ALLOW_RUN_AS_ROOT=1 PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1
  SYMHEAP_INTERFACE=lo)

symheap_add_program(launched PLATFORM c SOURCES job.c scenes.c ../harness.c)

set(passes MATCH "^passed$" REJECT "^symheap:")
set(flushed 0 1 2)
list(TRANSFORM flushed REPLACE "." "^PE \\0 left this in its buffer$")
set(deadlock "^symheap: deadlock" "PEs? 0.* shmem_long_wait_until")

include(ways.cmake)
include(mpi.cmake)
include(pmi2.cmake)
include(handoff.cmake)

# The manual's commands, for the launchers that are at hand.
set(sections_of_hydra "Through oshrun" "MPI's launchers" "With no launcher" "Beside MPI")
set(sections_of_prrte PRRTE)
set(sections_of_srun_pmix Slurm)
set(sections_of_torchrun torchrun)
set(sections "The example")
foreach(launcher IN LISTS SYMHEAP_LAUNCHERS)
  list(APPEND sections ${sections_of_${launcher}})
endforeach()
list(TRANSFORM sections PREPEND --only=)
list(TRANSFORM quiet_mpi PREPEND --env= OUTPUT_VARIABLE environment)
add_test(NAME clusters.manual
  COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/run_job.py" --timeout=240
          ${environment} -- sh -c [[PATH=$0:$PATH exec "$@"]] "${SYMHEAP_PREFIX}/bin"
          "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/../install/follow.py"
          "${PROJECT_SOURCE_DIR}/docs/clusters.md" ${sections})
set_tests_properties(clusters.manual PROPERTIES TIMEOUT 270)
