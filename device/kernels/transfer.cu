// The kernel behind puts and gets on streams. Thousands of its blocks may share a copy, so unlike
// those of stream.cu it is inlined: a stack would cost each as much traffic as its part of the
// copy.
#include "interpreter.hpp"

INTERPRETER(transfer)
