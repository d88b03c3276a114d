"""Jobs that fail, hang or are interrupted. The argument names one, and CMakeLists.txt its output."""

import atexit
import contextlib
import importlib
import os
import signal
import sys
import threading
import time

import symheap

EQ = symheap.ComparisonType.CMP_EQ
atexit.register(print, "the exit handler ran")
symheap.init()
me = symheap.my_pe()
flag = symheap.zeros(1, "int64")  # allocation


def fail_on_pe_1():
    print(f"PE {me} has printed")
    symheap.barrier_all()
    if me == 1:
        raise KeyError("the program's own")


def exception():
    fail_on_pe_1()
    symheap.barrier_all()


def exception_through_finally():
    try:
        fail_on_pe_1()
        symheap.barrier_all()
    finally:
        symheap.finalize()


def exception_beside_a_thread():
    threading.Thread(target=threading.Event().wait).start()
    exception()


def deadlock():
    if me == 0:
        symheap.wait_until(flag, EQ, 1)  # wait
    symheap.barrier_all()  # barrier


def deadlock_in_a_thread():
    """readline handles SIGWINCH, and Python SIGINT."""
    importlib.import_module("readline")
    thread = threading.Thread(target=deadlock)
    thread.start()
    thread.join()


def finalize_in_a_handler():
    signal.signal(signal.SIGALRM, lambda *_: symheap.finalize())
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        symheap.wait_until(flag, EQ, 1)
    except symheap.Error as error:
        print(me, error)


def finalize_in_an_except():
    try:
        1 / me
    except ZeroDivisionError:
        symheap.finalize()
    else:
        symheap.finalize()


def finalize_at_a_failing_exit():
    atexit.register(symheap.finalize)
    if me == 1:
        sys.exit(3)
    time.sleep(100)


def poll():
    while not symheap.test(flag, EQ, 1):  # poll
        pass


def mismatch():
    try:
        symheap.empty(100 * (me + 1), "uint8")
    except symheap.Mismatch:
        if me == 0:
            raise
        threading.Event().wait()


def caught_mismatch():
    with contextlib.suppress(symheap.Mismatch):
        symheap.empty(100 * (me + 1), "uint8")


def press_ctrl_c():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


def ctrl_c_in_a_wait():
    press_ctrl_c()
    try:
        symheap.wait_until(flag, EQ, 1)
    except KeyboardInterrupt:
        symheap.barrier_all()
        symheap.atomic_inc(flag, 0)
        symheap.barrier_all()
    if me == 0:
        print(f"the job went on, and the flag is {flag[0]}")


def ctrl_c_in_a_barrier():
    if me == 1:
        symheap.wait_until(flag, EQ, 1)
    press_ctrl_c()
    try:
        symheap.barrier_all()
    except KeyboardInterrupt:
        print("KeyboardInterrupt was caught")
    symheap.barrier_all()


def alarm():
    """Its handler ends the wait, later than a deadlock would have been reported."""
    signal.signal(signal.SIGALRM, lambda *_: symheap.atomic_set(flag, 1, me))
    signal.alarm(5)
    symheap.wait_until(flag, EQ, 1)
    print(f"PE {me} was woken")


def leaving_at_once():
    if me == 1:
        os._exit(0)
    time.sleep(0.5)
    print("PE 1 still answers:", symheap.atomic_fetch(flag, 1))


def global_exit():
    if me == 1:
        print("no newline", end="")
        symheap.global_exit(7)
    symheap.barrier_all()


globals()[sys.argv[1]]()
