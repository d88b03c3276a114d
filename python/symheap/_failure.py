"""How a PE ends. One that fails or is interrupted ends its job, and says why."""

import contextlib
import functools
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import NoReturn

from . import _native

is_ending_job = False
# What os._exit(0) does in place of the exit handlers. The last comes first.
last_steps: list[Callable[[], None]] = []


def flush_streams() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def global_exit(status: int) -> None:
    """Ends every PE, and the job with this status. It runs none of Python's exit handlers."""
    flush_streams()
    _native.end_job(status)


@functools.cache
def install() -> None:
    # When one PE ends the job, the others have no chance to flush.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    previous = sys.excepthook

    def end_job(
        kind: type[BaseException], error: BaseException, stack: TracebackType | None
    ) -> None:
        global is_ending_job
        if not _native.is_initialized() or sys.flags.inspect or hasattr(sys, "ps1"):
            previous(kind, error, stack)
            return
        is_ending_job = True
        heading = f"symheap: PE {_native.my_pe()}: uncaught exception, so the job ends\n"
        if previous is sys.__excepthook__:
            # One write keeps the traceback whole among other PEs' output.
            sys.stderr.write(heading + "".join(traceback.format_exception(error)))
        else:
            sys.stderr.write(heading)
            previous(kind, error, stack)
        flush_streams()
        _native.end_job_at_exit(130 if kind is KeyboardInterrupt else 1)

    sys.excepthook = end_job
    exit_at_once = os._exit

    def leave(status: int) -> NoReturn:
        # multiprocessing's children end so, and the other PEs would take it for a crash.
        if status == 0 and _native.is_initialized():
            with ended_by_ctrl_c():
                while last_steps:
                    last_steps.pop()()
                _native.exit_without_handlers()
        exit_at_once(status)

    os._exit = leave


@contextlib.contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """For a wait in which the library cannot run Python's handlers."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
