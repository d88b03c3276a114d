# Deadlocks beside a GPU that has nothing to do, and long waits for one that has.
symheap_add_program(cuda-idle PLATFORM cxx SOURCES cuda_idle.cpp ../harness.c LIBRARIES cuda
                    FLAGS -O0 -g1 ${cuda_headers})

function(add_idle_test name)
  add_cuda_test(cuda-idle-${name} "" PROGRAM cuda-idle ARGS ${name} PES 2 ROUTES one TIMEOUT 25 ${ARGN})
endfunction()

set(deadlock STATUS 1 MATCH "^symheap: deadlock" "PE 0: shmem_long_wait_until .* and sees 0$")
add_idle_test(gpu-word ${deadlock})
add_idle_test(in-vain ${deadlock} FULL)
add_idle_test(kernel ${passes})
add_idle_test(capture ${passes})
foreach(work graph callback blocking-capture unattached)
  add_idle_test(${work} ${passes} FULL)
endforeach()
add_idle_test(other-gpu ENV SYMHEAP_TIMEOUT=4 STATUS 1 MATCH "which is SYMHEAP_TIMEOUT" FULL)
