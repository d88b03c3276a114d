# The C API's man pages, as they are installed.
add_test(NAME reference.man_pages
  COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/man_pages.py" "${SYMHEAP_PREFIX}")
set_tests_properties(reference.man_pages PROPERTIES TIMEOUT 120)
