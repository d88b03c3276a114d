"""Calls on a CUDA stream. It makes its streams with the driver, so that it needs no GPU library."""

import ctypes
import types

import numpy
import symheap
from harness import (
    ADD,
    EQ,
    GE,
    SET,
    WORLD,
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

symheap.init(device="cuda")
driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
NON_BLOCKING = 1
assert driver.cuStreamCreate(ctypes.byref(handle), NON_BLOCKING) == 0
stream = handle.value


def synchronize():
    assert driver.cuStreamSynchronize(handle) == 0


def test_a_queued_wait_holds_back_what_follows():
    gate, source, dest = zeros(1, "uint64"), holding([me] * 4), zeros(4)
    before = symheap.stats().ring
    symheap.signal_wait(gate, 1, GE, stream=stream)
    symheap.put(dest, source, right, stream=stream)
    symheap.quiet(stream=stream)
    symheap.barrier_all()
    check(dest, [0] * 4)
    symheap.barrier_all()
    symheap.signal_op(gate, 1, SET, me)
    synchronize()
    assert (symheap.stats().ring == before) == is_near(right)
    symheap.barrier_all()
    check(dest, [left] * 4)


def test_transfers_on_each_librarys_stream():
    for theirs in [
        types.SimpleNamespace(cuda_stream=stream),
        types.SimpleNamespace(ptr=stream),
        types.SimpleNamespace(__cuda_stream__=lambda: (0, stream)),
    ]:
        source, dest, back = holding(numpy.arange(4) + me), zeros((4, 4)), zeros((2, 4))
        signal, flags = zeros(1, "uint64"), zeros(2, "int32")
        symheap.put_nbi(dest[0], source, right, theirs)
        symheap.fence(theirs)
        symheap.put_signal(dest[1], source, signal, 1, ADD, right, theirs)
        symheap.put_signal_nbi(dest[2], source, signal, 2, ADD, right, theirs)
        symheap.put_signal(dest[3, ::-1], source, signal, 4, ADD, right, theirs)
        symheap.signal_op(signal, 8, ADD, right, theirs)
        symheap.signal_wait(signal, 15, EQ, theirs)
        symheap.wait_until(flags, EQ, 0, theirs)
        symheap.get(back[0, ::-1], source, right, theirs)
        symheap.get_nbi(back[1], source, right, theirs)
        symheap.barrier_all(theirs)
        synchronize()
        sent, got = numpy.arange(4) + left, numpy.arange(4) + right
        check(dest, [sent, sent, sent, sent[::-1]])
        check(back, [got[::-1], got])


def test_collectives():
    everyones = numpy.arange(npes * npes * 2).reshape(npes, npes, 2) % 7
    for dtype in "int8", "uint32", "float16", "bfloat16", "float64":
        source = holding(everyones[me].ravel(), dtype)
        for collective, extra, expected in [
            (symheap.broadcast, [npes - 1], everyones[-1]),
            (symheap.fcollect, [], everyones),
            (symheap.alltoall, [], everyones[:, me]),
            (symheap.reduce, ["sum"], everyones.sum(0)),
            (symheap.reduce, ["max"], everyones.max(0)),
            (symheap.reducescatter, ["min"], everyones.min(0)[me]),
        ]:
            dest = zeros(expected.size, dtype)
            collective(WORLD, dest, source, *extra, stream=stream)
            symheap.sync(WORLD, stream)
            synchronize()
            check(dest, expected.ravel())


def test_a_dropped_array_outlasts_its_queued_calls():
    dest = zeros(1 << 12)
    symheap.put(dest, symheap.full(1 << 12, 3, "int64", "cuda"), right, stream)
    symheap.quiet(stream)
    symheap.full(1 << 12, 4, "int64", "cuda")
    assert set(dest.tolist()) == {3}


def test_what_a_kernel_could_not_do_is_refused_at_once():
    array, local = zeros(4), numpy.zeros(4, "int64")
    for pattern, call, *arguments in [
        (f"PE {npes} is out of range", symheap.put, array, zeros(4), npes),
        ("must be on the GPU", symheap.put, array, local, right),
        ("not symmetric", symheap.wait_until, local, EQ, 0),
        ("symmetric, contiguous and apart", symheap.reduce, WORLD, array[::2], array[1::2], "sum"),
    ]:
        with raises(symheap.InvalidArgument, pattern):
            call(*arguments, stream=stream)
    with raises(symheap.InvalidArgument, "cannot use cuda:7 too"):
        symheap.empty(1, device="cuda:7")


def test_the_stream_and_the_nested_init_end():
    synchronize()
    assert driver.cuStreamDestroy_v2(handle) == 0
    symheap.finalize()
    assert symheap.is_initialized()


run(globals())
