"""The threads that finish the requests which nobody waits for, and run their futures' callbacks.

One at a time, the leader, advances the requests. A callback may block, even on another future. So
the leader hands its place to a spare thread before it completes a future, and is then spare itself.
"""

import _thread
import atexit
import os
import threading
from typing import TYPE_CHECKING

import symheap

from .. import _failure, _native
from ._buffers import lent

if TYPE_CHECKING:
    from ._work import Work

pending: dict[int, "Work"] = {}
_leading = threading.Lock()
_spares = threading.Semaphore(0)
# For each thread, a lock that it holds for as long as it runs.
_threads: list[_thread.LockType] = []


def is_open() -> bool:
    return bool(_threads)


def open() -> None:
    """Every PE calls it. What it starts lasts until the process exits."""
    if is_open():
        return
    _native.open_messaging()
    _add_thread()
    atexit.register(_close, os.getpid())
    _failure.last_steps.append(_stop)


def _add_thread() -> None:
    running = threading.Lock()
    running.acquire()
    # Unlike a threading.Thread, this has no frame that a report could take for the program's.
    _thread.start_new_thread(_serve, (running,))
    _threads.append(running)


def _serve(running: _thread.LockType) -> None:
    try:
        while work := _lead():
            work.complete_future()
            del work
            _spares.release()
    finally:
        running.release()


def _lead() -> "Work | None":
    """Finishes requests until one has a future to complete, or the process exits."""
    with _leading:
        while request := _next_request():
            if (work := pending.get(request)) and work.finish():
                if not _spares.acquire(blocking=False):
                    _add_thread()
                return work
            del work
        return None


def _next_request() -> int:
    try:
        return _native.next_request()
    except symheap.Error:
        # The job cannot go on, and each of these fails with the reason.
        return min(pending.copy(), default=0)


def _stop() -> None:
    """Other ranks may need the calls that this one has started and never waited for."""
    owed = [request for request, work in pending.copy().items() if work.is_owed]
    _native.stop_requests(owed, lent)


def _close(pid: int) -> None:
    """A thread that came back to Python as that ends would abort the process."""
    if pid != os.getpid():
        return
    _stop()
    for running in _threads:
        # No future will be completed now, so a callback that may be waiting for one is left.
        while not running.acquire(timeout=1):
            if not _leading.locked() and any(work.has_future() for work in pending.copy().values()):
                break
