# The Level Zero back end, through the real loader and its validation layer, on a test driver.
symheap_add_program(ze-test-driver SHARED PLATFORM cxx
                    SOURCES driver.cpp lists.cpp memory.cpp empty_tables.cpp FLAGS -O1)
symheap_add_program(ze-harness SHARED PLATFORM c SOURCES ../../harness.c)
symheap_add_program(ze-queue SHARED PLATFORM cxx SOURCES queue.cpp gpu.cpp FLAGS -O1)
# The loader comes first, because the driver exports some of the same names.
set(linked FLAGS -O1 -Wl,--no-as-needed,-lze_loader LIBRARIES ze-queue ze-test-driver ze-harness)
symheap_add_program(level-zero PLATFORM cxx SOURCES main.cpp ${linked})
symheap_add_program(level-zero-host-calls PLATFORM c SOURCES ${host_calls} ${linked})

get_target_property(driver ze-test-driver SYMHEAP_FILE)
set(environment ENV "ZE_ENABLE_ALT_DRIVERS=${driver}" ZE_ENABLE_VALIDATION_LAYER=1
                ZE_ENABLE_PARAMETER_VALIDATION=1)
set(on_driver PROGRAM level-zero ${environment})
set(passes MATCH "^passed$" REJECT "^symheap:(?!.*(cannot allocate|GPU's limit))")

symheap_add_test(level-zero PES 1 ${passes} ${on_driver})
symheap_add_test(level-zero PES 4 ROUTES two ${passes} ${on_driver} SHMEM_SYMMETRIC_SIZE=96M)
symheap_add_test(level-zero-two-gpus PES 2 ROUTES one ARGS two-gpus ${passes} ${on_driver}
                 TEST_NO_KEYS=1)
symheap_add_test(level-zero-newer PES 3 ROUTES two ARGS newer ${passes} ${on_driver})
symheap_add_test(level-zero-no-peer-atomics PES 2 ROUTES one ARGS no-peer-atomics ${passes} ${on_driver})
symheap_add_test(level-zero-pool PES 1 ARGS pool ${passes} ${on_driver})
symheap_add_test(level-zero-one-engine PES 2 ARGS one-engine ${passes} ${on_driver}
                 SYMHEAP_GPU_MAPPING=0)
symheap_add_failure_test(level-zero-poller PES 1 STATUS 1 ARGS poller ${on_driver} SYMHEAP_TIMEOUT=2
                         MATCH "^symheap:   PE 0: .* on GPU memory has not moved.* has not run.*Level Zero")
symheap_add_test(level-zero-host-calls PES 3 ROUTES two ${passes} ${environment})
symheap_add_test(level-zero-host-calls-large PROGRAM level-zero-host-calls ARGS large PES 2
                 ROUTES one ${passes} ${environment} SHMEM_SYMMETRIC_SIZE=192M)
set(reducing PROGRAM level-zero-host-calls PES 3 ROUTES two ${passes})
symheap_add_test(level-zero-reductions ${reducing} ARGS on-the-gpu ${environment}
                 SYMHEAP_GPU_REDUCE_WAIT=1h)
# The CPU takes over at once from a GPU that cannot run the kernel.
symheap_add_test(level-zero-no-doubles ${reducing} ARGS on-either ${environment}
                 SYMHEAP_GPU_REDUCE_WAIT=1h TEST_NO_DOUBLES=1)

# The check that the layer is on fails when it is off.
symheap_add_failure_test(level-zero-no-layer PES 1 STATUS 99 MATCH "zeMemAllocHost" ${on_driver}
                         ZE_ENABLE_VALIDATION_LAYER=0)

function(add_refusal name message)
  symheap_add_failure_test(level-zero-${name} PES 2 ROUTES one STATUS 1 ARGS ${name}
                           MATCH "^symheap: PE .: .*${message}" ${ARGN})
endfunction()

add_refusal(old-driver "driver has API version 1.2, but symheap needs 1.4" ${on_driver})
add_refusal(no-room "zeMemAllocDevice failed .* lower SHMEM_SYMMETRIC_SIZE" ${on_driver})
add_refusal(too-large "is more than the 1023410176 that this GPU" ${on_driver}
            SHMEM_SYMMETRIC_SIZE=1G)
add_refusal(no-peer-access "cannot reach the memory .* SYMHEAP_PES_PER_NODE=1" ${on_driver})
add_refusal(second-context "one context" ${on_driver})
add_refusal(lost "SYCL could not launch: the GPU hung" ${on_driver})

# Each folder has something else under the loader's name.
symheap_add_program(level-zero-loaders PLATFORM cxx SOURCES loaders.cpp)
symheap_add_program(ze-old-loader SHARED PLATFORM c SOURCES old_loader.c)
get_target_property(old_loader ze-old-loader SYMHEAP_FILE)
set(here "${CMAKE_CURRENT_BINARY_DIR}")
file(MAKE_DIRECTORY "${here}/old" "${here}/broken")
file(CREATE_LINK "${old_loader}" "${here}/old/libze_loader.so.1" SYMBOLIC)
file(TOUCH "${here}/broken/libze_loader.so.1")

execute_process(COMMAND ${SYMHEAP_EMULATOR} "${SYMHEAP_PREFIX}/bin/oshcc" -print-file-name=libze_loader.so
                OUTPUT_VARIABLE real_loader OUTPUT_STRIP_TRAILING_WHITESPACE)
# The new loader takes the real one's name, and so needs that by its path. This gives it the path.
symheap_add_program(ze-loader-path SHARED PLATFORM c SOURCES old_loader.c
                    LINK "-Wl,-soname,${real_loader}")
symheap_add_program(ze-new-loader SHARED PLATFORM c SOURCES new_loader.c FLAGS -Wl,--no-as-needed
                    LIBRARIES ze-loader-path)
get_target_property(new_loader ze-new-loader SYMHEAP_FILE)
file(MAKE_DIRECTORY "${here}/new")
file(CREATE_LINK "${new_loader}" "${here}/new/libze_loader.so.1" SYMBOLIC)
set(waiting PES 1 STATUS 1 TIMEOUT 30 ARGS deadlock ${on_driver} "LD_LIBRARY_PATH=${here}/new")
symheap_add_test(level-zero-idle ${waiting} MATCH "^symheap: deadlock")
symheap_add_test(level-zero-busy ${waiting} TEST_BUSY_GPU=1 SYMHEAP_TIMEOUT=4
                 MATCH "which is SYMHEAP_TIMEOUT" FULL)

add_refusal(old-loader "loader has API version 1.1, but symheap needs 1.4"
            PROGRAM level-zero-loaders ENV "LD_LIBRARY_PATH=${here}/old")
add_refusal(no-loader "cannot load Level Zero: .*libze_loader.so.1.* version 1.4 or later"
            PROGRAM level-zero-loaders ENV "LD_LIBRARY_PATH=${here}/broken")
add_refusal(no-driver "zeInit failed .* no GPU driver"
            PROGRAM level-zero-loaders ENV "ZE_ENABLE_ALT_DRIVERS=${here}/broken/libze_loader.so.1")

symheap_add_program(sycl-attach PLATFORM sycl SOURCES sycl_attach.cpp LIBRARIES ze-harness)
symheap_add_test(sycl-attach PES 1 MATCH "^passed$")
