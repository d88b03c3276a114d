# Under every launcher, and with none: a job runs, exits, reports a hang and fails to start.

# add_way(<name> <way of job.c> <launcher>)
function(add_way name way launcher)
  set(job PROGRAM launched LAUNCHER ${launcher} ENV ${quiet_mpi} REJECT "failed in")
  set(small ${job} PES 3 ROUTES one)
  symheap_add_test(${name}.traffic ${job} PES 3 ROUTES one two ARGS ${way} traffic ${passes})
  foreach(status 0 42)
    set(expected ${status})
    if(launcher STREQUAL "torchrun" AND status)
      set(expected 1 MATCH "^Root Cause") # It gives a worker's status only in its report.
    endif()
    symheap_add_test(${name}.exit${status} ${small} ARGS ${way} exit${status}
      STATUS ${expected} MATCH ${flushed} REJECT "^symheap:")
  endforeach()
  symheap_add_failure_test(${name}.deadlock ${small} ARGS ${way} deadlock MATCH ${deadlock})

  # PEs that no launcher joins may have separate logs, so each gives the reason.
  set(witness "PE 2: [a-z_]+: ")
  if(launcher STREQUAL "none")
    set(witness "PE 1: [a-z_]+: on PE 2, ")
  elseif(launcher STREQUAL "torchrun")
    set(witness "") # It kills the rest when the first has spoken.
  endif()
  foreach(fault "listen;cannot listen on a Unix socket" "memory;cannot create shared memory")
    list(POP_FRONT fault what)
    set(check MATCH "^symheap: ${witness}${fault}")
    if(NOT witness)
      set(check MATCH "^Root Cause" REJECT "^symheap:(?!.*on PE 2, ${fault})")
    endif()
    symheap_add_test(${name}.fault.${what} ${job} PES 4 ROUTES two STATUS nonzero
      ARGS ${way} traffic ${what} ${check})
  endforeach()
  symheap_add_failure_test(${name}.fault.setting ${small} ARGS ${way} traffic setting
    MATCH "^symheap:" "^symheap: PE 2: .*SHMEM_SYMMETRIC_SIZE=\"lots\"")
  if(NOT launcher STREQUAL "none")
    symheap_add_failure_test(${name}.fault.early_call ${small} ARGS ${way} traffic early_call
      MATCH "^symheap: PE 2: shmem_barrier_all: the library is not initialized")
  endif()
  if(launcher MATCHES "^srun_(cray|.*pmi2)$")
    # srun itself leaves the other PEs waiting, except under PMIx.
    symheap_add_failure_test(${name}.fault.killed ${small} ARGS ${way} traffic killed
      MATCH "^symheap: PE 0: .*PE 2 ended while the job was starting")
  endif()
endfunction()

foreach(launcher IN LISTS SYMHEAP_LAUNCHERS)
  if(NOT launcher STREQUAL "own")
    add_way(${launcher} launcher ${launcher})
  endif()
endforeach()

set(refusal "offers neither PMI-1 nor PMIx")
if("srun_pmi2" IN_LIST SYMHEAP_LAUNCHERS)
  set(SYMHEAP_LAUNCHER_srun_none srun --mpi=none -n)
  symheap_add_failure_test(refused.srun PROGRAM launched LAUNCHER srun_none PES 2 ROUTES one
    ARGS launcher traffic MATCH "^symheap: PE 1: .*Slurm's srun .*${refusal}.*--mpi=pmix")
endif()

# Beyond 33 nodes, leaders report to other leaders, and start-up takes a second round.
foreach(launcher srun_cray srun_libpmi2 srun_pmi2 srun_pmix)
  if(launcher IN_LIST SYMHEAP_LAUNCHERS)
    symheap_add_test(${launcher}.deep PROGRAM launched LAUNCHER ${launcher} PES 35 ROUTES each
      ENV ${quiet_mpi} ARGS launcher exit42 STATUS 42 MATCH "^PE 34 left this" TIMEOUT 250)
  endif()
endforeach()

if(NOT "own" IN_LIST SYMHEAP_LAUNCHERS)
  return()
endif()

foreach(way id allgather variables)
  add_way(${way} ${way} none)
endforeach()

# On a second machine, the PE that fails may be the delegate, or be about to become it.
set(SYMHEAP_LAUNCHER_two_machines
  "${CMAKE_CURRENT_LIST_DIR}/../network/cluster.sh" "${SYMHEAP_PREFIX}/bin/oshrun" -np)
foreach(pes 3 4)
  symheap_add_failure_test(delegates.fault.listen PROGRAM launched LAUNCHER two_machines PES ${pes}
    ROUTES two ARGS launcher traffic listen MATCH "^symheap: PE 2: .*cannot listen on a Unix socket")
endforeach()
symheap_add_failure_test(delegates.unreachable PROGRAM launched LAUNCHER two_machines PES 2 ROUTES two
  ENV SYMHEAP_INTERFACE=docker0 ARGS launcher traffic
  MATCH "^symheap: PE 1: .*cannot reach the job's control channel .203.0.113.1:.*SYMHEAP_INTERFACE")

# add_fault(<way> <fault> <what PE 0 says>)
function(add_fault way fault message)
  symheap_add_failure_test(${way}.fault.${fault} PROGRAM launched LAUNCHER none PES 4 ROUTES one
    ENV ${quiet_mpi} ARGS ${way} traffic ${fault} STATUS 1 MATCH "^symheap: PE 0: .*${message}")
endfunction()

add_fault(id twin "two processes say that they are PE 1")
add_fault(id range "PE 4 of 4 is no place in a job")
add_fault(id size "gives the job's size as [45], and PE . as [45]")
add_fault(id garbage "the unique ID is not one that this release of symheap made")
add_fault(id killed "PE 2 ended while the job was starting")
add_fault(id reordered "this process is PE . of 4 until it exits")
add_fault(allgather twin "part 2 is not from PE 2 of 4")
add_fault(allgather refusal "all-gather failed .it returned 7")

# add_refusal(<name> <message> <NAME=value>...): one process, among the variables of a launcher.
function(add_refusal name message)
  symheap_add_failure_test(refused.${name} PROGRAM launched LAUNCHER none PES 1 ENV ${ARGN}
    ARGS launcher traffic STATUS 1 MATCH "^symheap: PE .: shmem_init_thread: .*${message}")
endfunction()

add_refusal(srun "Slurm's srun .*${refusal}" SLURM_STEP_NUM_TASKS=2)
add_refusal(aprun "aprun .*${refusal}" ALPS_APP_PE=0)
add_refusal(no_master "sets no MASTER_ADDR" RANK=1 WORLD_SIZE=2)
add_refusal(bad_rank "RANK=\"one\" is invalid" RANK=one WORLD_SIZE=2 MASTER_ADDR=localhost)
add_refusal(stale_pmi "PMI_FD=1 is not an open socket" PMI_FD=1 PMI_RANK=0 PMI_SIZE=2)
add_refusal(stale_pmix "PMIx_Init failed" PMIX_RANK=0 PMIX_NAMESPACE=gone)
# The loader stops at the first libpmix.so.2 that it finds, even an empty one.
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/no-pmix/libpmix.so.2" "")
add_refusal(no_pmix "speaks PMIx, and its library cannot be loaded" PMIX_RANK=0 PMIX_NAMESPACE=job
  "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/no-pmix")
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/no-pmix/libpmi2.so.0" "")
add_refusal(no_cray_pmi "Cray's PMI library, which cannot be loaded .*cray-pmi" PALS_RANKID=0
  "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/no-pmix")
add_refusal(stale_pals "PMI2_Init failed" PALS_RANKID=0 "LD_LIBRARY_PATH=${cray}")
set(SYMHEAP_LAUNCHER_hydra_port "${SYMHEAP_HYDRA}" -launcher fork -iface lo -pmi-port -np)
symheap_add_failure_test(refused.hydra_port PROGRAM launched LAUNCHER hydra_port PES 1
  ARGS launcher traffic MATCH "^symheap: PE 0: .*PMI_PORT=.*${refusal}")

# The innermost launcher counts.
symheap_add_test(nested.oshrun PROGRAM launched PES 2 ROUTES one ARGS launcher traffic ${passes}
  ENV SLURM_STEP_NUM_TASKS=9 PMIX_NAMESPACE=outer WORLD_SIZE=9 MASTER_ADDR=localhost)
# Slingshot's provider reads its credentials from these, so a PE must still have them once it runs.
symheap_add_test(nested.slingshot PROGRAM launched PES 2 ROUTES two ARGS launcher credentials
  ENV PALS_RANKID=7 SLINGSHOT_VNIS=12,34 SLINGSHOT_SVC_IDS=5,6 SLINGSHOT_DEVICES=cxi0,cxi1 ${passes}
  MATCH "^PE 1: 12,34 5,6 cxi0,cxi1$")
symheap_add_test(nested.torchrun PROGRAM launched LAUNCHER none PES 2 ROUTES one ${passes}
  ARGS variables traffic ENV TORCHELASTIC_RUN_ID=none LOCAL_WORLD_SIZE=2
  SLURM_STEP_NUM_TASKS=9 PMIX_NAMESPACE=outer PMIX_RANK=0 PMI_FD=3 PMI_RANK=0 PMI_SIZE=9)
