// The kernels behind all other calls on streams than those of transfer.cu. Each runs as one block.
#include <symheap/device/platform.hpp>

// The driver compiles this file's PTX at attach. Sharing each path makes that several times
// quicker.
#ifdef __CUDACC__
#undef SYMHEAP_PATH
#define SYMHEAP_PATH __noinline__
#endif

#include "interpreter.hpp"

INTERPRETER(strided)
INTERPRETER(word)
INTERPRETER(wait)
INTERPRETER(sync)
INTERPRETER(exchange)
INTERPRETER(reduce)
