"""`python -m symheap.torch` builds symheap's C++ for this PyTorch, and prints where it is."""

import sys

from symheap.torch._build import BuildError, build_all

try:
    print(*build_all(), sep="\n")
except BuildError as error:
    sys.exit(str(error))
