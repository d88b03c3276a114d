foreach(platform cxx sycl cuda)
  symheap_add_program(stencil-${platform} PLATFORM ${platform} SOURCES stencil.cpp)
endforeach()
# The one HIP program that goes through the optimiser, as a user's would.
symheap_add_program(stencil-hip PLATFORM hip SOURCES stencil.cpp FLAGS -O2)

# Each PE makes two puts with signals in each of 200 steps. As two nodes, half cross the fabric.
symheap_add_test(stencil-cxx PES 1 3 MORE_PES 2 4 MATCH "verified$")
symheap_add_test(stencil-cxx-routes PROGRAM stencil-cxx PES 4 ROUTES two
                 MATCH "verified$" "direct=1600 ring=1600 fabric=1600 "
                       "^50% of them went kernel -> ring -> proxy -> libfabric")
# The test on one PE fills the cache of compiled kernels.
symheap_add_test(stencil-sycl PES 1 MATCH "kernels on SYCL" "verified$" "direct=800 ring=0 ")
symheap_add_test(stencil-sycl PES 3 ROUTES two MATCH "verified$" "direct=800 ring=1600 ")
set_tests_properties(stencil-sycl.np3.two PROPERTIES DEPENDS stencil-sycl.np1.one)
symheap_add_failure_test(stencil-cuda-without-a-gpu PROGRAM stencil-cuda PES 2 ROUTES one
                         ENV CUDA_VISIBLE_DEVICES=-1
                         MATCH "^symheap: PE .: symheap::attach: .*(load libcuda|cuInit failed)")
