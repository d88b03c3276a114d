# oshrun hands jobs for two hosts to each real launcher that is at hand.

get_target_property(launched launched SYMHEAP_FILE)
foreach(pair "hydra;mpiexec.hydra" "openmpi;mpirun.openmpi" "prrte;prterun" "srun_pmi2;srun")
  list(POP_FRONT pair launcher)
  if(launcher IN_LIST SYMHEAP_LAUNCHERS)
    add_test(NAME handoff.${pair}
      COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/run_job.py" --timeout=240 --
              "${CMAKE_CURRENT_LIST_DIR}/handoff.sh" "${SYMHEAP_PREFIX}/bin/oshrun" ${pair} "${launched}")
    set_tests_properties(handoff.${pair} PROPERTIES TIMEOUT 270)
  endif()
endforeach()
