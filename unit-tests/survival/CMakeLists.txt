# Programs that must finish. `make soak` repeats these tests under load.
set(quiet MATCH "^passed$" REJECT "^symheap:")
set(passes ${quiet} ENV SYMHEAP_WARN_AFTER=100)
# Debian's libfabric is slow to open, which tests with many PEs or many inits cannot afford.
set(quick_fabric "")
if(SYMHEAP_LIBFABRIC2)
  set(quick_fabric "${SYMHEAP_LIBFABRIC2}/lib")
endif()
set(quickly ENV "LD_LIBRARY_PATH=${quick_fabric}")

symheap_add_program(survival PLATFORM cxx SOURCES survival.cpp ../harness.c FLAGS -O1 -pthread)
foreach(caller host kernel)
  set(job PROGRAM survival ${passes} ARGS ${caller})
  symheap_add_test(survival-${caller} ${job} PES 1 8 ${quickly})
  symheap_add_test(survival-${caller} ${job} PES 3 ROUTES each)
  symheap_add_test(survival-${caller}-rows ${job} rows PES 32 ROUTES each ${quickly})
endforeach()
symheap_add_test(survival-host-rows PROGRAM survival ${passes} ARGS host rows PES 192 ROUTES one)

symheap_add_program(queued-cxx PLATFORM cxx SOURCES queued.cpp FLAGS -O1 -g1)
symheap_add_program(queued-sycl PLATFORM sycl SOURCES queued.cpp FLAGS -O1)
set(job PES 2 ${passes} ${quickly})
symheap_add_test(survival-queued-cxx PROGRAM queued-cxx ${job} ROUTES one ARGS cycles 300)
symheap_add_test(survival-queued-cxx PROGRAM queued-cxx ${job} ROUTES each ARGS cycles 200)
symheap_add_test(host-stream-timeout PROGRAM queued-cxx PES 1 ARGS awaited queued STATUS 1
                 ENV SYMHEAP_TIMEOUT=1 MATCH "which is SYMHEAP_TIMEOUT"
                 "PE 0: symheap::host_stream::wait at .* waits for its queued calls$")
symheap_add_test(survival-queued-sycl PROGRAM queued-sycl PES 2 ${quiet} ${quickly} ARGS cycles 100
                 TIMEOUT 300)
# The first fills the cache.
set_tests_properties(survival-queued-sycl.np2.two PROPERTIES DEPENDS survival-queued-sycl.np2.one)

if(TARGET cuda)
  symheap_add_program(queued-libcuda PLATFORM cxx SOURCES queued.cpp LIBRARIES cuda
                      FLAGS -O1 -DDRIVER_API -isystem "${SYMHEAP_CUDA}/include")
  get_target_property(libcuda cuda SYMHEAP_FILE)
  cmake_path(GET libcuda PARENT_PATH libcuda_folder)
  symheap_add_test(survival-queued-libcuda PROGRAM queued-libcuda ${job} ARGS cycles 10
                   ENV "LD_LIBRARY_PATH=${libcuda_folder}:${quick_fabric}")
else()
  symheap_add_skipped_test(survival-queued-libcuda "SYMHEAP_CUDA is not set")
endif()
