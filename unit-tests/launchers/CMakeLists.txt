# Each way to start a job. `make slurm` and `make torchrun` configure this folder for theirs.
set(SYMHEAP_LAUNCHERS hydra openmpi own CACHE STRING
    "Any of hydra, openmpi, srun_pmi2, srun_pmix, torchrun, and own for the ways that need none")

# Each is followed by the number of PEs.
set(SYMHEAP_LAUNCHER_openmpi mpirun.openmpi -np)
set(SYMHEAP_LAUNCHER_srun_pmi2 srun --mpi=pmi2 -n)
set(SYMHEAP_LAUNCHER_srun_pmix srun --mpi=pmix -n)
set(SYMHEAP_LAUNCHER_torchrun torchrun --standalone --no-python --nproc-per-node)

# These keep the MPIs on loopback, let them run as root on few cores, and shorten their start.
# Leave odls_base_sigkill_timeout alone: at 0, mpirun may kill a PE that is connecting, and hang.
set(quiet_mpi
  HYDRA_LAUNCHER=fork HYDRA_IFACE=lo UCX_TLS=sm,self HWLOC_COMPONENTS=-gl,-opencl,-pci,-linuxio
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
  OMPI_MCA_mpi_yield_when_idle=1 SYMHEAP_INTERFACE=lo)

symheap_add_program(launched PLATFORM c SOURCES job.c scenes.c ../harness.c)

set(passes MATCH "^passed$" REJECT "^symheap:")
set(flushed 0 1 2)
list(TRANSFORM flushed REPLACE "." "^PE \\0 left this in its buffer$")
set(deadlock "^symheap: deadlock" "PEs? 0.* shmem_long_wait_until")

include(ways.cmake)
include(mpi.cmake)

# The manual's commands, for the launchers that are at hand.
set(sections_of_hydra "MPI's launchers" "With no launcher" "Beside MPI")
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
