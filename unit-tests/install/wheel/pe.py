"""pe.py [LIBRARY...] symheap [LIBRARY...]: loads each in turn, and checks that all are one PE.

PE 0 prints the files of libfabric that it has mapped.
"""

import ctypes
import importlib
import importlib.util
import sys
from pathlib import Path


def mapped(name: str) -> set[Path]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {Path(line[line.index("/") :]) for line in lines if f"/{name}" in line}


loaded = {
    name: importlib.import_module(name) if name == "symheap" else ctypes.CDLL(name)
    for name in sys.argv[1:]
}
symheap = loaded.pop("symheap")
assert symheap.prefix().is_relative_to(sys.prefix), "this is another environment's symheap"

symheap.init()
me = symheap.my_pe()
assert symheap.n_pes() == 2
cell = symheap.zeros(1, "int64")
address = ctypes.byref(ctypes.c_long.from_buffer(cell))
for value, library in enumerate(loaded.values(), 1):
    assert library.my_rank() == me
    library.deliver(address, ctypes.c_long(10 * value + me), 1 - me)
    symheap.barrier_all()
    assert memoryview(cell)[0] == 10 * value + 1 - me
    symheap.barrier_all()

if importlib.util.find_spec("numpy"):
    numpy = importlib.import_module("numpy")
    view = numpy.asarray(cell)
    symheap.put(view, numpy.full(1, -me, "int64"), 1 - me)
    symheap.barrier_all()
    assert view[0] == numpy.from_dlpack(cell)[0] == me - 1

if me == 0:
    print(*mapped("libfabric.so"), sep="\n")
