# What nvcc makes of the headers: a kernel's registers, and the protocol's scopes and orderings.
foreach(check registers orderings)
  if(SYMHEAP_CUDA)
    add_test(NAME device-ptx-${check}
             COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/check.py" ${check}
                     "${SYMHEAP_PREFIX}/bin/oshc++")
    set_tests_properties(device-ptx-${check} PROPERTIES TIMEOUT 120
                         ENVIRONMENT "SYMHEAP_CXX=${SYMHEAP_CUDA}/bin/nvcc")
    symheap_run_early(device-ptx-${check})
  else()
    symheap_add_skipped_test(device-ptx-${check} "SYMHEAP_CUDA is not set")
  endif()
endforeach()
