"""Transfers, signals, atomics, waits, teams and collectives, and what each refuses."""

import random
import sys
import threading

import numpy
import symheap
from harness import (
    ADD,
    BFLOAT16,
    DEVICE,
    EQ,
    GE,
    SET,
    WORLD,
    check,
    holding,
    left,
    me,
    npes,
    raises,
    right,
    route_to,
    run,
    zeros,
)

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REALS = ["float16", "bfloat16", "float32", "float64"]


def on_host(values, dtype):
    return numpy.array(values).astype(BFLOAT16 if dtype == "bfloat16" else dtype)


def test_every_type_is_put_and_got():
    for dtype in ["bool", "complex64", "complex128", *INTEGERS, *REALS]:
        if dtype == "bfloat16" and not BFLOAT16:
            continue
        array, back = zeros(5, dtype), on_host([0] * 5, dtype)
        sent = [on_host(numpy.arange(5) + pe, dtype) for pe in (me, left)]
        with route_to(right):
            symheap.put(array, sent[0], right)
        symheap.barrier_all()
        check(array, sent[1].astype("float64" if dtype == "bfloat16" else dtype))
        with route_to(right):
            symheap.get(back, array, right)
        assert back.tobytes() == sent[0].tobytes()


def random_slices(rng, shape, lengths):
    """Slices with those lengths, and any steps."""
    slices = []
    for whole, length in zip(shape, lengths):
        step = rng.choice([s for s in (1, 1, 2, 3) if (length - 1) * s < whole])
        start = rng.randrange(whole - (length - 1) * step)
        end = start + (length - 1) * step
        backwards = slice(end, start - 1 if start else None, -step)
        slices.append(backwards if rng.random() < 0.25 else slice(start, end + 1, step))
    return tuple(slices)


def test_slices_move_as_in_numpy():
    rng, shape = random.Random(7), (4, 5, 6)
    array, model = zeros(shape, "int16"), numpy.zeros(shape, "int16")
    for _ in range(40):
        lengths = [rng.randint(1, whole) for whole in shape]
        to, of = random_slices(rng, shape, lengths), random_slices(rng, shape, lengths)
        data = numpy.array([rng.randrange(1000) for _ in range(120)], "int16").reshape(shape)
        symheap.put(array[to], data[of], right)
        model[to] = data[of]
        symheap.barrier_all()
        check(array, model)
        got, expected = numpy.zeros_like(model), numpy.zeros_like(model)
        symheap.get(got[to], array[of], left)
        expected[to] = model[of]
        check(got, expected)
        symheap.barrier_all()


def test_a_contiguous_array_takes_the_others_shape():
    array = zeros((2, 4))
    symheap.put(array[:, ::2], numpy.arange(4), right)
    symheap.put(array[1:1], numpy.arange(0), right)
    symheap.barrier_all()
    check(array, [[0, 0, 1, 0], [2, 0, 3, 0]])


def test_a_pe_may_be_its_own_neighbour():
    grid = holding(numpy.arange(8).reshape(2, 4))
    symheap.put(grid[:, 0], grid[:, 2], me)
    symheap.get_nbi(grid[0, 1:], grid[0, :3], me)
    symheap.quiet()
    check(grid, [[2, 2, 1, 2], [6, 5, 6, 7]])


def test_a_buffer_of_bytes_holds_signals_and_words():
    memory = symheap.buffer(16, device=DEVICE)
    memory[:] = 0
    symheap.barrier_all()
    symheap.atomic_add(memory, 3, right, offset=3, dtype="int32")
    symheap.fence()
    symheap.signal_op(memory, 1, SET, right)
    symheap.signal_wait(memory, 1, EQ)
    check(memory.view("int32"), [1, 0, 0, 3])


def test_a_non_blocking_put_keeps_its_source_until_quiet():
    array, source = zeros(1 << 17), numpy.full(1 << 17, me + 1)
    references = sys.getrefcount(source)
    symheap.put_nbi(array, source, right)
    assert sys.getrefcount(source) > references
    symheap.quiet()
    assert sys.getrefcount(source) == references
    symheap.barrier_all()
    symheap.get_nbi(source, array, left)
    symheap.quiet()
    assert (source == (left - 1) % npes + 1).all()


def test_sources_are_not_kept_without_limit():
    array, first = zeros(1 << 20), numpy.zeros(1 << 20, "int64")
    references = sys.getrefcount(first)
    for source in [first] + [first.copy()] * 8:
        symheap.put_nbi(array, source, right)
    assert sys.getrefcount(first) == references


def test_a_signal_follows_its_data():
    data, signals = zeros((3, 4)), zeros(2, "uint64")
    with route_to(right):
        symheap.put_signal(data[0], numpy.full(4, me), signals[1:], 1, ADD, right)
        symheap.put_signal_nbi(data[1], numpy.full(4, 7), signals[1:], 2, ADD, right)
        symheap.put_signal(data[2, ::2], numpy.full(2, 9), signals[1:], 4, ADD, right)
    assert symheap.signal_wait(signals[1:], 7, GE) == 7
    check(data, [[left] * 4, [7] * 4, [9, 0, 9, 0]])
    symheap.signal_op(signals[:1], 2**64 - 1, SET, right)
    symheap.signal_wait(signals[:1], 2**64 - 1, EQ)
    assert symheap.signal_fetch(signals[:1]) == 2**64 - 1


def test_atomics_of_each_type():
    for dtype in "int32", "uint32", "int64", "uint64", "float32", "float64":
        words = zeros((2, 2), dtype)
        for _ in range(5):
            symheap.atomic_add(words, 2, 0, offset=3)
            symheap.atomic_inc(words[1, 1:], 0)
        with route_to(right):
            symheap.atomic_set(words, 5, right)
            symheap.quiet()
            assert symheap.atomic_swap(words, 6, right) == 5
        assert symheap.atomic_compare_swap(words, 5, 1, right) == 6
        assert symheap.atomic_compare_swap(words, 6, 12, right) == 6
        assert symheap.atomic_fetch_inc(words, right) == 12
        assert symheap.atomic_fetch_add(words, 1, right) == 13
        symheap.barrier_all()
        assert symheap.atomic_fetch(words[:, 1], 0, offset=1) == 15 * npes
    words = holding([-2, 0b1100], "int32")
    assert symheap.atomic_fetch_add(words, -3, right) == -2
    bits = words[1:]
    assert symheap.atomic_fetch_and(bits, 0b0110, right) == 0b1100
    assert symheap.atomic_fetch_or(bits, 0b0101, right) == 0b0100
    assert symheap.atomic_fetch_xor(bits, 0b0011, right) == 0b0101
    for update, value in (
        (symheap.atomic_or, 0b1100),
        (symheap.atomic_and, 7),
        (symheap.atomic_xor, 3),
    ):
        update(bits, value, right)
        symheap.fence()
    symheap.barrier_all()
    check(words, [-5, 0b0101])


def test_waits_compare_in_the_arrays_type():
    for dtype in "int16", "int32", "int64":
        flags = zeros(3, dtype)
        assert symheap.test(flags, GE, -1)
        symheap.barrier_all()
        symheap.put(flags[2:], numpy.array([-4], dtype), right)
        assert symheap.wait_until_any(flags, symheap.ComparisonType.CMP_LT, 0) == 2
        assert not symheap.test(flags, GE, -1)
        symheap.barrier_all()
        symheap.put(flags, numpy.full(3, 8, dtype), right)
        symheap.wait_until(flags, EQ, 8)
        check(flags, [8] * 3)


def test_a_wait_releases_the_gil():
    flag = zeros(1)
    setter = threading.Timer(0.05, symheap.atomic_set, [flag, 1, me])
    setter.start()
    symheap.wait_until(flag, EQ, 1)
    setter.join()
    check(flag, [1])


def test_reductions_of_every_type():
    values = numpy.arange(6) % 3 + numpy.arange(npes)[:, None] % 2 + 1
    ordered = {"sum": numpy.add, "prod": numpy.multiply, "max": numpy.maximum, "min": numpy.minimum}
    bitwise = {"and": numpy.bitwise_and, "or": numpy.bitwise_or, "xor": numpy.bitwise_xor}
    for dtype in INTEGERS + REALS + ["complex64"]:
        source, dest = holding(values[me], dtype), zeros(6, dtype)
        operations = ordered | bitwise if dtype in INTEGERS else ordered
        for name, combine in list(operations.items())[: 2 if dtype == "complex64" else None]:
            symheap.reduce(WORLD, dest, source, name)
            check(dest, combine.reduce(values))
            symheap.sync_all()


def test_large_reductions_of_half_types():
    for dtype in "float16", "bfloat16":
        array = symheap.full(100_000, me + 0.5, dtype, DEVICE)
        symheap.reduce(WORLD, array, array, "sum")
        assert set(array.tolist()) == {npes * npes / 2}


def test_collectives_take_any_arrays():
    """Symmetric ones, strided slices of them and NumPy's own, of a small and a large size."""
    makers = holding, lambda values: holding(numpy.repeat(values, 2))[::2], numpy.array
    for piece, make in [(2, make) for make in makers] + [(50_000, numpy.array)]:
        everyones = numpy.arange(npes * npes * piece).reshape(npes, npes, piece)
        mine, total = everyones[me].ravel(), everyones.sum(0)
        for collective, extra, expected in [
            (symheap.broadcast, [npes - 1], everyones[-1]),
            (symheap.fcollect, [], everyones),
            (symheap.alltoall, [], everyones[:, me]),
            (symheap.reduce, [" SUM"], total),
            (symheap.reducescatter, ["sum"], total[me]),
        ]:
            dest = make(numpy.zeros(expected.size, "int64"))
            collective(WORLD, dest, make(mine), *extra)
            check(dest, expected.ravel())


def test_members_may_pass_different_arrays():
    for size in 2, 300:
        rows, out = holding(numpy.arange(npes * size).reshape(npes, size)), zeros((npes, size))
        symheap.reduce(WORLD, out[me], rows[me], "max")
        check(out[me], numpy.arange(size) + (npes - 1) * size)
        symheap.broadcast(WORLD, out[0], numpy.full(size, 7) if me == 0 else out[0], 0)
        check(out[0], [7] * size)
        symheap.fcollect(WORLD, out, rows[me] if me else numpy.arange(size))
        check(out, rows.tolist())


def test_teams():
    value, total = holding([me + 1]), zeros(1)
    evens = symheap.team_split_strided(WORLD, 0, 2, (npes + 1) // 2)
    assert (evens is None) == (me % 2 == 1)
    if evens:
        assert (symheap.team_my_pe(evens), symheap.team_n_pes(evens)) == (me // 2, (npes + 1) // 2)
        assert symheap.team_translate_pe(evens, me // 2, WORLD) == me
        symheap.reduce(evens, total, value, "sum")
        check(total, [sum(range(1, npes + 1, 2))])
        gathered = numpy.zeros((npes + 1) // 2, "int64")
        symheap.fcollect(evens, gathered, value)
        check(gathered, range(1, npes + 1, 2))
        symheap.barrier(evens)
    symheap.team_destroy(evens)
    if evens:
        with raises(symheap.InvalidArgument, "symheap.sync: .*team"):
            symheap.sync(evens)
    row, column = symheap.team_split_2d(WORLD, 1)
    assert (symheap.team_n_pes(row), symheap.team_my_pe(column)) == (1, me)


def test_bad_arguments_raise_and_change_nothing():
    array, ones, signal = zeros(4), numpy.ones(4, "int64"), zeros(1, "uint64")
    frozen = numpy.frombuffer(bytes(32), "int64")
    invalid = symheap.InvalidArgument
    for kind, pattern, call, *arguments in [
        (invalid, f"^PE {me}: symheap.put: PE {npes} is out of", symheap.put, array, ones, npes),
        (invalid, "PE -1 is out of range", symheap.atomic_inc, array, -1),
        (
            invalid,
            "not symmetric; use an array from symheap.empty",
            symheap.put,
            ones,
            array,
            right,
        ),
        (
            invalid,
            r"dst has the shape \(2,\) and src has \(4,\)",
            symheap.put,
            array[:2],
            ones,
            right,
        ),
        (invalid, "dst has the shape", symheap.get, ones[::2], array, right),
        (invalid, "read-only", symheap.get, frozen, array, right),
        (invalid, "dst has the shape", symheap.put, zeros((2, 4)), ones.reshape(2, 2), right),
        (TypeError, "src holds uint8", symheap.put, array, ones.astype("uint8"), right),
        (TypeError, "dst holds int64 and src holds float64", symheap.put, array, ones * 1.0, right),
        (TypeError, "dst must be an array, not int", symheap.put, array[0], ones, right),
        (TypeError, "Python objects", symheap.put, array, ones.astype(object), right),
        (invalid, "pass one uint64", symheap.put_signal, array, ones, array, 1, SET, right),
        (
            invalid,
            "-1 does not fit uint64",
            symheap.put_signal,
            array,
            ones,
            signal,
            -1,
            SET,
            right,
        ),
        (TypeError, "7 is not a SignalOp", symheap.signal_op, signal, 1, 7, right),
        (TypeError, "2 is not a ComparisonType", symheap.signal_wait, signal, GE, 2),
        (invalid, "offset 4 is outside", lambda: symheap.atomic_inc(array, right, offset=4)),
        (TypeError, "1.5 is not a value of int64", symheap.atomic_add, array, 1.5, right),
        (TypeError, "use integers", symheap.atomic_or, array.view("float64"), 1, right),
        (invalid, '"avg" is not an operation', symheap.reduce, WORLD, array, array, "avg"),
        (TypeError, 'no "xor"', symheap.reduce, WORLD, ones * 1.0, ones * 1.0, "xor"),
        (invalid, "dst has 2 elements, but needs 4", symheap.reduce, WORLD, array[:2], ones, "sum"),
        (invalid, f"root {npes} is out of range", symheap.broadcast, WORLD, array, ones, npes),
        (invalid, "do not split", symheap.team_split_strided, WORLD, 0, 1, npes + 1),
        (invalid, "predefined", symheap.team_destroy, WORLD),
        (TypeError, "is not a CUDA stream", symheap.quiet, "default"),
        (invalid, "is not a shape", symheap.empty, (2, -1)),
        (invalid, "is not a shape", symheap.empty, (1 << 40, 1 << 40)),
        (TypeError, "dtype object is not offered", symheap.empty, 1, object),
        (invalid, "'gpu0' is not a device", symheap.empty, 1, "int8", "gpu0"),
        (MemoryError, "symheap.empty: .*cannot allocate", symheap.empty, 1 << 50, "int8", DEVICE),
    ]:
        with raises(kind, pattern):
            call(*arguments)
    symheap.barrier_all()
    check(array, [0] * 4)
    check(signal, [0])


def test_two_threads_cannot_share_a_teams_collectives():
    if npes == 1:
        return
    flag, refusals = zeros(1), []

    def enter():
        try:
            symheap.barrier_all()
        except symheap.Error as error:
            refusals.append(str(error))
            symheap.atomic_set(flag, 1, 1)

    if me == 0:
        threads = [threading.Thread(target=enter) for _ in range(2)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
        assert len(refusals) == 1 and "give each thread a team" in refusals[0]
    else:
        symheap.wait_until(flag, EQ, int(me == 1))
        symheap.barrier_all()


run(globals())
