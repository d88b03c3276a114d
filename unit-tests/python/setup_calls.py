"""Starting with no launcher, starting again, and sharing the PE with a C library."""

import ctypes
import multiprocessing
import os
import pickle
import sys

import numpy
import symheap


def expect(kind, text, call):
    try:
        call()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"nothing was raised; expected {text}")


def check_job(rank):
    total = symheap.full(1, rank + 1)
    symheap.reduce(symheap.Teams.TEAM_WORLD, total, total, "sum")
    assert (symheap.my_pe(), symheap.n_pes(), total[0]) == (rank, 2, 3)


def by_unique_id(rank, pipe):
    if rank == 0:
        uid = symheap.get_unique_id()
        pipe.send(uid)
    symheap.init(uid=pipe.recv() if rank else uid, rank=rank, nranks=2, initializer_method="uid")
    check_job(rank)


def by_all_gather(rank, pipe):
    def all_gather(mine):
        pipe.send(mine)
        return [mine, pipe.recv()][:: -1 if rank else 1]

    expect(
        ZeroDivisionError, "", lambda: symheap.init(all_gather=lambda _: 1 / 0, rank=rank, nranks=2)
    )
    symheap.init(all_gather=all_gather, rank=rank, nranks=2)
    check_job(rank)
    symheap.finalize()


def without_launcher():
    expect(symheap.Error, "call symheap.init() first", lambda: symheap.empty(1))
    expect(ValueError, "pass rank and nranks together", lambda: symheap.init(rank=0))
    assert pickle.loads(pickle.dumps(symheap.get_unique_id(empty=True))).data == bytes(124)
    context = multiprocessing.get_context("spawn")
    for start in by_unique_id, by_all_gather:
        pes = [context.Process(target=start, args=end) for end in enumerate(context.Pipe())]
        for step in context.Process.start, context.Process.join:
            list(map(step, pes))
        assert [pe.exitcode for pe in pes] == [0, 0]


def again():
    symheap.init()
    array = symheap.full(1 << 16, 7)
    view = numpy.asarray(symheap.get_peer_array(array, symheap.my_pe()))
    symheap.finalize()
    assert not symheap.is_initialized() and (view == 7).all()
    expect(ValueError, "has been freed", array.tolist)
    expect(symheap.Error, "has been finalized", symheap.barrier_all)
    expect(symheap.Error, "delete them first", symheap.init)
    del view
    for _ in range(2):
        symheap.init()
        check_job(symheap.my_pe())
        total = numpy.ones(1)
        symheap.reduce(symheap.Teams.TEAM_WORLD, total, total, "sum")
        assert total[0] == 2 and not any(symheap.zeros(1 << 16).tolist())
        symheap.finalize()


def with_c():
    library = ctypes.CDLL(os.environ["TEST_EXTENSION"])
    symheap.init()
    array = symheap.zeros(1, "int64")
    assert library.put_to_the_right(ctypes.c_void_p(array.data_ptr())) == symheap.my_pe()
    assert array[0] == 100 + 1 - symheap.my_pe()
    expect(symheap.Error, "symheap.empty", lambda: symheap.empty(1, device="cuda:99"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    if sys.argv[1] == "without_launcher" or symheap.my_pe() == 0:
        print("passed")
