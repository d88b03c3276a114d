# What a profile, a trace and NVTX's ranges say of jobs whose calls are known.
symheap_add_program(profiled-scenes PLATFORM c SOURCES scenes.c FLAGS -g -pthread)
symheap_add_program(profiled-kernels PLATFORM cxx SOURCES kernels.cpp FLAGS -g -O1)
symheap_add_program(nvtx-tool PLATFORM c SHARED SOURCES nvtx_tool.c)
add_custom_target(profile ALL)
set(environment "TEST_PREFIX=${SYMHEAP_PREFIX}" "TEST_HYDRA=${SYMHEAP_HYDRA}" PYTHONDONTWRITEBYTECODE=1)
if(SYMHEAP_LIBFABRIC2)
  # Debian's libfabric is slow to open, and nothing here depends on the release.
  list(APPEND environment "LD_LIBRARY_PATH=${SYMHEAP_LIBFABRIC2}/lib")
endif()
symheap_name_programs(profile environment profiled-scenes profiled-kernels nvtx-tool lopsided)
list(TRANSFORM environment PREPEND --env=)

add_test(NAME profile
  COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/run_job.py" --timeout=270
          ${environment} -- "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/test_profile.py")
