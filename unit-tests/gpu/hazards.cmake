# Ways in which a program blocks CUDA's driver behind one of its own kernels.
symheap_add_program(cuda-hazards PLATFORM cxx SOURCES cuda_hazards.cpp ../harness.c LIBRARIES cuda
                    FLAGS -O1 -g1 ${cuda_headers})

# add_hazard_test(<name> <hazard> <further switches> <cases> <options of symheap_add_test>...)
function(add_hazard_test name hazard switches cases)
  add_cuda_test(cuda-${hazard}-${name} ${hazard},${switches} PROGRAM cuda-hazards
                ARGS ${hazard} ${cases} TIMEOUT 60 ${ARGN})
endfunction()

foreach(hazard lazy-loading shared-queues full-queue full-chip)
  add_hazard_test(waiter ${hazard} one-context waiter PES 2 ${passes})
  add_hazard_test(poller ${hazard} "" poller PES 2 ROUTES each ${passes})
  add_hazard_test(mapped ${hazard} gdrcopy,one-context "mapped;waiter" PES 2 ROUTES each ${passes})
endforeach()
add_hazard_test(growth full-chip one-context growth PES 2 ROUTES one ${passes})
add_hazard_test(growth shared-queues one-context growth PES 1 ${passes})
add_hazard_test(forwarded lazy-loading no-peer-atomics,one-context waiter PES 3 ROUTES one ${passes})
add_hazard_test(unmapped full-chip gdrcopy poller PES 1 ENV SYMHEAP_GPU_MAPPING=Off ${passes})

# Where CUDA leaves no way out, the report names the cause.
set(reported PES 1 STATUS 1 ENV SYMHEAP_TIMEOUT=2.5 MATCH)
set(stalled "^symheap:   PE 0: a copy or an atomic on GPU memory has not moved")
add_hazard_test(report lazy-loading one-context poller ${reported}
                "${stalled}.* has not returned.*CUDA_MODULE_LOADING=EAGER.*cuCtxCreate.*OUT_OF_MEMORY")
add_hazard_test(report full-chip "" own-memory ${reported}
                "${stalled}.* has not run.*fills the chip.*not symmetric")
add_hazard_test(no-growth lazy-loading "" no-growth ${reported}
                "^symheap:   PE 0: shmem_malloc_with_hints at .*cuda_support.hpp:.* GPU's driver")
add_hazard_test(no-pinning lazy-loading "" no-pinning ${reported}
                "^symheap:   PE 0: a call .* at .*cuda_hazards.cpp:.* GPU's driver")
add_hazard_test(no-launch full-chip "" no-launch ${reported} "^destroyed$"
                "^symheap:   PE 0: shmemx_space_destroy at .*cuda_hazards.cpp:.* GPU's driver")
