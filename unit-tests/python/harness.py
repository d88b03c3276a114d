"""What the tests of the Python package share. A test's one argument is its device: cpu or cuda."""

import contextlib
import importlib.util
import os
import re
import sys

import numpy
import symheap

DEVICE = "cuda" if "cuda" in sys.argv[1:] else "cpu"
WORLD = symheap.Teams.TEAM_WORLD
EQ, GE = symheap.ComparisonType.CMP_EQ, symheap.ComparisonType.CMP_GE
SET, ADD = symheap.SignalOp.SIGNAL_SET, symheap.SignalOp.SIGNAL_ADD

# NumPy's bfloat16. CI has it, and a GPU's machine may not.
BFLOAT16 = importlib.util.find_spec("ml_dtypes") and importlib.import_module("ml_dtypes").bfloat16

symheap.init()
me, npes = symheap.my_pe(), symheap.n_pes()
left, right = (me - 1) % npes, (me + 1) % npes


def is_near(pe):
    per_node = int(os.environ.get("TEST_PES_PER_NODE", npes))
    return pe // per_node == me // per_node


def zeros(shape, dtype="int64"):
    return symheap.zeros(shape, dtype, DEVICE)


def holding(values, dtype="int64"):
    """A new symmetric array, which is ready on every PE."""
    array = symheap.empty(numpy.shape(values), dtype, DEVICE)
    array[...] = numpy.asarray(values).tolist()
    symheap.barrier_all()
    return array


def check(array, expected):
    found, expected = array.tolist(), numpy.asarray(expected).tolist()
    assert found == expected, f"{found} is not {expected}"


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"nothing was raised; expected {pattern}")


@contextlib.contextmanager
def route_to(pe):
    """Checks that the block's operations take the route that the layout implies."""
    before = symheap.stats()
    yield
    after = symheap.stats()
    assert (after.fabric == before.fabric) == is_near(pe), (before, after)
    assert after.direct > before.direct or not is_near(pe), (before, after)


def run(names):
    """Runs each test_ function among the names, with a barrier after it."""
    for name, case in list(names.items()):
        if name.startswith("test_"):
            case()
            symheap.barrier_all()
    symheap.finalize()
    if me == 0:
        print("passed")
