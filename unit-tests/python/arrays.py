"""Arrays: their indices, their views in other libraries, and how long their memory lasts."""

import array as standard
import ctypes
import gc
import importlib.util
import multiprocessing
import random

import numpy
import symheap
from harness import (
    BFLOAT16,
    DEVICE,
    check,
    holding,
    is_near,
    left,
    me,
    npes,
    raises,
    right,
    run,
    zeros,
)

ON_HOST = DEVICE == "cpu"


def test_new_arrays():
    array = symheap.empty((2, 3), numpy.float16, DEVICE)
    assert (array.shape, array.strides, array.dtype) == ((2, 3), (6, 2), "float16")
    assert (array.ndim, array.size, array.nbytes, len(array)) == (2, 6, 12, 2)
    assert array.device.startswith(DEVICE)
    for value, dtype in (True, "bool"), (-3, "int64"), (0.5, "float32"), (1 + 2j, "complex64"):
        array = symheap.full(3, value, device=f" {DEVICE.upper()}")
        assert (array.dtype, array.tolist()) == (dtype, [value] * 3)
    assert symheap.atomic_fetch(symheap.full(1, me, int, DEVICE), right) == right
    assert symheap.full((), 7, int, DEVICE).tolist() == 7
    assert symheap.zeros((0, 2), numpy.dtype("uint8"), DEVICE).tolist() == []
    large = symheap.full(300_001, 2**64 - 1, "uint64", DEVICE)
    assert large[-1] == large[131_072] == 2**64 - 1


def test_an_array_of_one_element_acts_as_its_value():
    one = symheap.full(1, numpy.float64(2.5), device=DEVICE)
    assert (one.dtype, float(one), int(one), one.item()) == ("float64", 2.5, 2, 2.5)
    assert one == 2.5 and one > 2 and not zeros(1) and one in {one}
    with raises(ValueError, "is not one value"):
        bool(zeros(2))
    with raises(TypeError, "is not a value of float32"):
        symheap.full(1, "1")


def test_indices_mean_what_they_do_in_numpy():
    rng, model = random.Random(3), numpy.arange(60).reshape(3, 4, 5)
    array = holding(model)
    bounds = [None, None, *range(-6, 7)]

    def index():
        step = rng.choice([None, 1, 2, -1, -2, 2**62])
        return rng.choice([rng.randrange(-3, 3), None, slice(*rng.choices(bounds, k=2), step)])

    for value in range(300 if ON_HOST else 30):
        key = [index() for _ in range(rng.randrange(4))]
        if rng.random() < 0.3:
            key.insert(rng.randint(0, len(key)), ...)
        key = tuple(key)
        found = array[key]
        if isinstance(model[key], numpy.ndarray):
            assert found.shape == model[key].shape, key
            check(found, model[key])
        else:
            assert found == model[key], key
        array[key] = model[key] = value
    array[1:] = array[:-1]
    model[1:] = model[:-1]
    array[0, ::2] = model[0, ::2] = numpy.arange(10).reshape(2, 5)
    check(array.reshape(-1, 6), model.reshape(10, 6))
    for key in 3, (0, 0, 0, 0), [0], True, 1.0:
        with raises(IndexError, "."):
            array[key]
    with raises(ValueError, "must be contiguous"):
        array[:, ::2].reshape(-1)
    with raises(ValueError, "do not fit an axis of 5"):
        array[0, 0] = [1, 2]


def test_numpy_shares_the_memory():
    array = zeros((2, 4), "int32")
    if not ON_HOST:
        with raises(BufferError, "on the GPU"):
            numpy.asarray(array)
        return
    for view in numpy.asarray(array[:, ::-2]), numpy.from_dlpack(array[:, ::-2]):
        assert (view.ctypes.data, view.strides) == (array.data_ptr() + 12, (16, -8))
        assert view.dtype == array.dtype
    view = numpy.asarray(array)
    view[0] = me
    symheap.put(view[1], view[0], right)
    symheap.barrier_all()
    check(array, [[me] * 4, [left] * 4])
    assert bytes(array) == view.tobytes()
    halves = symheap.full(2, 1.5, BFLOAT16)
    assert numpy.asarray(halves).dtype.name == "bfloat16"
    numpy.asarray(halves)[1] = 3
    check(halves, [1.5, 3])


def test_the_standard_librarys_buffers_are_operands():
    array = zeros(3, "int16")
    symheap.put(array[:1].view("uint8"), b"\x01\x01", right)
    symheap.put(array[1:2], standard.array("h", [2]), right)
    symheap.put(array[2:], (ctypes.c_short * 1)(3), right)
    symheap.barrier_all()
    check(array, [257, 2, 3])


class Only:
    """Another library's array, which has one protocol."""

    def __init__(self, array, *names):
        self.__dict__.update({name: getattr(array, name) for name in names})


def test_each_protocol_alone_is_enough():
    protocols = [("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)]
    for names in protocols[: 1 if ON_HOST else 2]:
        dest, source = zeros(6), holding(numpy.arange(3) + me)
        symheap.put(Only(dest[::2], *names), Only(source, *names), right)
        symheap.barrier_all()
        check(dest[::2], numpy.arange(3) + left)
    assert hasattr(dest, "__cuda_array_interface__") != ON_HOST
    assert dest.__dlpack_device__()[0] == (1 if ON_HOST else 2)


def test_cupy_shares_the_memory():
    if ON_HOST or not importlib.util.find_spec("cupy"):
        return
    import cupy

    array = symheap.array(4, "float32")
    array[:] = me
    cupy.cuda.Device().synchronize()
    symheap.barrier_all()
    check(cupy.asarray(symheap.array_get_buffer(array)[0]), [me] * 4)
    if is_near(right):
        check(symheap.get_peer_array(array, right), [right] * 4)


def test_a_neighbours_copy():
    array = holding([me] * 4)
    if is_near(right):
        theirs = symheap.get_peer_array(array[1:], right)
        check(theirs, [right] * 3)
        theirs[::2] = 9
        if right != me:
            with raises(symheap.InvalidArgument, "neighbour's copy"):
                symheap.free(theirs)
        if ON_HOST:
            view = symheap.get_peer_array(numpy.asarray(array)[1:], right)
            assert isinstance(view, numpy.ndarray) and view.ctypes.data == theirs.data_ptr()
    else:
        with raises(symheap.InvalidArgument, f"PE {right} is on another node"):
            symheap.get_peer_array(array, right)
    symheap.barrier_all()
    check(array, [me, 9, me, 9] if is_near(left) else [me] * 4)
    with raises(symheap.InvalidArgument, "out of range"):
        symheap.get_peer_array(array, npes)


def test_a_freed_array_is_refused_and_its_memory_reused():
    array = zeros(1 << 16)
    part, address = array[1:], array.data_ptr()
    symheap.free(array)
    for use in part.tolist, array.__dlpack__, lambda: symheap.put(part, part, right):
        with raises(symheap.InvalidArgument, "has been freed"):
            use()
    with raises(symheap.InvalidArgument, "freed already"):
        symheap.free(array)
    assert zeros(1 << 16).data_ptr() == address


def test_one_pes_view_keeps_the_memory_on_all():
    views = [lambda array: array.__dlpack__()]
    if ON_HOST:
        # The last keeps no buffer, but only a reference to the object.
        views += [numpy.asarray, numpy.from_dlpack, lambda array: numpy.ndarray(9, "int64", array)]
    for view_of in views:
        array = symheap.full(1 << 16, 5, "int64", DEVICE)
        address = array.data_ptr()
        theirs = symheap.get_peer_array(array, right if is_near(right) else me)
        view = view_of(theirs) if me == 0 else None
        symheap.free(array)
        del theirs
        later = zeros(1 << 16)
        assert later.data_ptr() != address
        assert not isinstance(view, numpy.ndarray) or (view == 5).all()
        del view, later
        assert zeros(1 << 16).data_ptr() == address


def test_the_collector_runs_no_collective_and_nothing_leaks():
    """Each PE collects at other times. The arrays would fill the heap many times over."""
    addresses = set()
    gc.disable()
    for step in range(60):
        cycle = [symheap.empty(4 << 20, "uint8", DEVICE)]
        cycle.append(cycle)
        addresses.add(cycle[0].data_ptr())
        if step % 4 == me % 4:
            gc.collect()
    gc.enable()
    assert len(addresses) <= 7, len(addresses)


def read_in_child(array, queue):
    with raises(symheap.Error, "forked child"):
        symheap.barrier_all()
    with raises(symheap.Error, "forked child"):
        symheap.empty(1)
    symheap.finalize()
    queue.put((symheap.is_initialized(), symheap.my_pe(), array.tolist() if ON_HOST else None))


def test_a_forked_child_reads_arrays_but_is_no_pe():
    array, fork = holding([me, 2]), multiprocessing.get_context("fork")
    queue = fork.SimpleQueue()
    child = fork.Process(target=read_in_child, args=(array, queue))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert queue.get() == (False, me, [me, 2] if ON_HOST else None)
    assert symheap.atomic_fetch(array, right) == right


run(globals())
