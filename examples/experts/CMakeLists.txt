foreach(platform cxx sycl cuda hip)
  symheap_add_program(experts-${platform} PLATFORM ${platform} SOURCES experts.cpp)
endforeach()

# The counts come from the signals. In the last layer, the second expert of each PE gets nothing.
set(outcome "verified$" "last layer:( [0-9]+ 0 [0-9]+ [0-9]+)+$")
set(direct "direct=[1-9][0-9]* ring=0 fabric=0 ")
set(mixed "direct=[1-9][0-9]* ring=([1-9][0-9]*) fabric=\\1 ")
# The fourth PE has no tokens.
symheap_add_test(experts-cxx PES 1 4 ROUTES one MATCH ${outcome} "${direct}")
symheap_add_test(experts-cxx PES 4 ROUTES two each MATCH ${outcome} "${mixed}")

symheap_add_test(experts-sycl PES 1 MATCH "kernels on SYCL" ${outcome} "${direct}")
symheap_add_test(experts-sycl PES 2 ROUTES one MATCH ${outcome} "${direct}")
symheap_add_test(experts-sycl PES 3 ROUTES two MATCH ${outcome} "${mixed}")
# The test on one PE fills the cache for the others.
set_tests_properties(experts-sycl.np2.one experts-sycl.np3.two
                     PROPERTIES DEPENDS experts-sycl.np1.one)
