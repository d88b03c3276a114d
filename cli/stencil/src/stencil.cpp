// The example, with its main under a name that Rust can call.
extern "C" int symheap_stencil();
#define main symheap_stencil
#include "../../../examples/stencil/stencil.cpp"
