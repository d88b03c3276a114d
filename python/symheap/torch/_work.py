"""Requests that are under way, as PyTorch's Work, and the thread that finishes them.

A thread that waits for a request advances it itself. The background thread advances those that
nobody waits for, and completes their futures.
"""

import _thread
import atexit
import contextlib
import math
import os
import threading
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

import symheap

from .. import _native
from ._buffers import Buffers, lent

_pending: dict[int, "Work"] = {}
# The background thread, and a lock that it holds for as long as it runs.
_background: int | None = None
_running = threading.Lock()


def is_open() -> bool:
    return _background is not None


def open() -> None:
    """Every PE calls it. What it starts lasts until the process exits."""
    global _background
    if is_open():
        return
    _native.open_messaging()
    _running.acquire()
    # Unlike a threading.Thread, this has no frame that a report could take for the program's.
    _background = _thread.start_new_thread(_finish_in_background, ())
    atexit.register(_close, os.getpid())


def _finish_in_background() -> None:
    try:
        while request := _native.next_request():
            if work := _pending.get(request):
                work.finish()
            del work
    except symheap.Error:
        # The job cannot go on, and each of these fails with the reason.
        for work in list(_pending.values()):
            work.finish()
    finally:
        _running.release()


def _close(pid: int) -> None:
    """Other ranks may need the calls that this one has started and never waited for."""
    if pid == os.getpid():
        owed = [request for request, work in list(_pending.items()) if work.is_owed]
        _native.stop_requests(owed, lent)
        _running.acquire()


def abandon(call: _native.Form, request: int, buffers: Buffers) -> None:
    """Gives up a request whose wait has failed. Unless it is over, its memory stays lent."""
    with contextlib.suppress(symheap.Error):
        _native.finish_request(call, request)
    with contextlib.suppress(symheap.Error):
        if _native.test_request(call, request):
            lent.discard(buffers)


class Work(dist.Work):
    def __init__(
        self,
        call: _native.Form,
        request: int,
        buffers: Buffers,
        timeout: float,
        pes: Sequence[int],
    ) -> None:
        super().__init__()
        # Whether the process waits for it before it exits.
        self.is_owed = call.name != "recv"
        self._call, self._request, self._buffers = call, request, buffers
        self._timeout, self._pes = timeout, pes
        # A future's callbacks run under it, and may come back here.
        self._lock = threading.RLock()
        self._is_finished = False
        self._error: Exception | None = None
        self._source = -1
        self._future: Future[list[torch.Tensor]] | None = None
        _pending[request] = self
        _native.detach_request(request, math.inf)

    def finish(self) -> None:
        """Takes the outcome, unless another thread has. A request that is not over times out."""
        with self._lock:
            if self._is_finished:
                return
            try:
                self._source = _native.finish_request(self._call, self._request)
                self._buffers.finish()
            except Exception as error:  # noqa: BLE001 - the wait or the future raises it
                self._error = error
                abandon(self._call, self._request, self._buffers)
            self._is_finished = True
            del _pending[self._request]
            if self._future is not None:
                self._complete(self._future)

    def _complete(self, future: Future[list[torch.Tensor]]) -> None:
        if self._error is None:
            future.set_result(self._buffers.outputs)
        else:
            future.set_exception(self._error)  # type: ignore[arg-type]

    def _detach(self) -> None:
        """A future has no wait of its own to time out."""
        _native.detach_request(self._request, math.inf if self._future is None else self._timeout)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._is_finished:
            seconds = timeout.total_seconds() if timeout else self._timeout
            try:
                _native.wait_for_request(self._call, self._request, seconds)
                if timeout and not _native.test_request(self._call, self._request):
                    raise symheap.Error(
                        f"PE {symheap.my_pe()}: {self._call.name}: the wait has timed out after "
                        f"{seconds:g} s, and the call goes on; wait for it again"
                    )
            except symheap.Mismatch:
                pass  # Finishing fails in the same way.
            except BaseException:
                # After that or Ctrl-C the program may wait again, but its exit must not.
                self.is_owed = False
                self._detach()
                raise
        self.finish()
        if self._error is not None:
            raise self._error
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not self._is_finished and _native.test_request(self._call, self._request):
            self.finish()
        return self._is_finished

    def is_success(self) -> bool:
        return self._is_finished and self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._buffers.outputs

    def source_rank(self) -> int:
        self.wait()
        return self._pes.index(self._source)

    _source_rank = source_rank

    def get_future(self) -> Future[list[torch.Tensor]]:
        with self._lock:
            if self._future is None:
                self._future = Future()
                self._complete(self._future) if self._is_finished else self._detach()
        if threading.get_ident() == _background:
            # A callback may go on to wait for the future, which only this thread would complete.
            self.wait()
        elif torch._C._current_graph_task_id() != -1 and self._call.name == "all_reduce":
            # DistributedDataParallel waits for the future at the end of the backward pass, where
            # neither Ctrl-C nor an error's text would reach it. So this wait comes first.
            torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
        return self._future


class Batch(dist.Work):
    """Several works as one. With none, it is over from the start, and has these `outputs`."""

    def __init__(self, works: Sequence[dist.Work], outputs: Sequence[torch.Tensor] = ()) -> None:
        super().__init__()
        self._works, self._outputs = works, outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout or timedelta(0)) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def result(self) -> list[torch.Tensor]:
        return [*self._outputs, *(output for work in self._works for output in work.result())]

    def get_future(self) -> Future[list[torch.Tensor]]:
        futures: list[Future[list[torch.Tensor]]] = [work.get_future() for work in self._works]
        return torch.futures.collect_all(futures).then(lambda _: self.result())
