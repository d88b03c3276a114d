# How a job ends. In endings.c the last PE, here PE 3, ends it while the others wait.

set(flushed 0 1 2 3)
list(TRANSFORM flushed REPLACE "." "^PE \\0 left this in its buffer$")

foreach(launcher oshrun hydra)
  set(job PROGRAM endings PES 4 LAUNCHER ${launcher} REJECT "failed in")
  if(launcher STREQUAL "hydra")
    list(APPEND job ROUTES one two)
  endif()

  foreach(status 0 42)
    symheap_add_test(global_exit.${status}.${launcher} ${job}
      ARGS global_exit ${status} STATUS ${status} MATCH ${flushed} REJECT "^symheap:")
  endforeach()
  symheap_add_test(global_exit.by_all.${launcher} ${job}
    ARGS all_global_exit 3 STATUS 3 MATCH ${flushed} REJECT "^symheap:")
  symheap_add_test(exit.after_finalize.${launcher} ${job}
    ARGS after_finalize 6 STATUS 6 MATCH ${flushed})
  symheap_add_failure_test(exit.early.${launcher} ${job}
    ARGS exit 6 STATUS 6 MATCH "^PE 3 left this")
endforeach()

set(job PROGRAM endings PES 4 REJECT "failed in")
symheap_add_test(global_exit.waiting_handler ${job} ARGS waiting_handler 0 MATCH ${flushed} REJECT "^symheap:")
symheap_add_test(crash.segv.oshrun ${job} ARGS signal 11 STATUS 139 MATCH "^symheap: .*PE 3.*SIGSEGV")
symheap_add_test(crash.kill.oshrun ${job} ARGS signal 9 STATUS 137 MATCH "^symheap: .*PE 3.*SIGKILL")
symheap_add_test(crash.segv.hydra ${job} ROUTES one two LAUNCHER hydra ARGS signal 11 STATUS 11)
symheap_add_test(global_exit.alone PROGRAM endings PES 1 LAUNCHER none
  ARGS global_exit 42 STATUS 42 MATCH "^PE 0 left this")
