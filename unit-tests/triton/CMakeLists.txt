# The bitcode, and symheap.triton over it.
symheap_add_program(bitcode-blocks PLATFORM cxx SOURCES blocks.cpp ../harness.c FLAGS -O0)
symheap_add_test(bitcode-blocks PES 1 3 MATCH "^passed$" REJECT "^symheap:")

# Debian 12's hipcc brings this clang.
find_program(SYMHEAP_CLANG clang++-15)
if(SYMHEAP_CLANG OR "$ENV{CI}" STREQUAL "true")
  add_test(NAME bitcode-is-current
    COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/device/bitcode/generate.py" --check
            "--prefix=${SYMHEAP_PREFIX}")
else()
  symheap_add_skipped_test(bitcode-is-current "there is no clang++-15")
endif()
