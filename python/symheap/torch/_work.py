"""Requests that are under way, as PyTorch's Work. A thread that waits for one advances it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

import symheap

from .. import _native
from ._background import pending
from ._buffers import Buffers, lent

# For a group, by thread: the latest work whose future was given a callback in a backward pass.
Chained = dict[int, "Work"]


def conclude(call: _native.Form, request: int, buffers: Buffers, timeout: float | None) -> int:
    """Takes a request's outcome, after a wait if there is a `timeout`. Returns its last source.

    One that is not over by then has timed out, and its memory stays lent.
    """
    try:
        if timeout is not None:
            _native.wait_for_request(call, request, timeout)
        source = _native.finish_request(call, request)
    except BaseException:
        buffers.hold_storage()
        with contextlib.suppress(symheap.Error):
            _native.finish_request(call, request)
        with contextlib.suppress(symheap.Error):
            if _native.test_request(call, request):
                lent.discard(buffers)
        raise
    buffers.finish()
    return source


def await_callbacks(chained: Chained) -> None:
    """Comes before a group's next call.

    The callbacks of DistributedDataParallel's hooks may make calls of their own. Those must come
    before the next bucket's on every rank, as they do with NCCL, whose callbacks run at once.
    """
    if work := chained.pop(threading.get_ident(), None):
        work.await_callbacks()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class WorkFuture(Future[list[torch.Tensor]]):
    # Its work, until the callbacks have run.
    work: "Work | None" = None

    def then(self, callback: Callable[..., Any]) -> Future[Any]:
        if (work := self.work) and is_in_backward():
            work.chained[threading.get_ident()] = work
        return super().then(callback)


class Work(dist.Work):
    def __init__(
        self,
        call: _native.Form,
        request: int,
        buffers: Buffers,
        timeout: float,
        pes: Sequence[int],
        chained: Chained,
    ) -> None:
        super().__init__()
        # Whether the process waits for it before it exits.
        self.is_owed = call.name != "recv"
        self._call, self._request, self._buffers = call, request, buffers
        self._timeout, self._pes, self.chained = timeout, pes, chained
        # No callback runs under it, but a signal's handler may.
        self._lock = threading.RLock()
        self._is_finished = False
        self._error: Exception | None = None
        self._source = -1
        self._first_poll: float | None = None
        self._future: WorkFuture | None = None
        self._completer: int | None = None
        # It is held for as long as the future has callbacks to run.
        self._completing = threading.Lock()
        buffers.hold_storage()
        pending[request] = self
        _native.detach_request(request, math.inf)

    def finish(self) -> bool:
        """Takes the outcome, unless another thread has. A request that is not over times out.

        Returns whether the caller must now call `complete_future`.
        """
        with self._lock:
            if self._is_finished:
                return False
            try:
                self._source = conclude(self._call, self._request, self._buffers, None)
            except Exception as error:  # noqa: BLE001 - the wait or the future raises it
                self._error = error
            self._is_finished = True
            del pending[self._request]
            return self._future is not None

    def has_future(self) -> bool:
        return self._future is not None

    def complete_future(self) -> None:
        """Runs the callbacks, which may block or come back here."""
        assert self._future is not None
        self._completer = threading.get_ident()
        try:
            if self._error is None:
                self._future.set_result(self._buffers.outputs)
            else:
                self._future.set_exception(self._error)  # type: ignore[arg-type]
        finally:
            self._future.work = None
            self._completing.release()

    def await_callbacks(self) -> None:
        if not self._is_finished:
            self.wait()
        if self._completer != threading.get_ident():
            with self._completing:
                pass

    def _settle(self) -> None:
        """Afterwards the future is done, though another thread may still be in its callbacks."""
        if self.finish():
            self.complete_future()
        elif self._future is not None and not self._future.done():
            with contextlib.suppress(Exception):
                self._future.wait()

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
        self._settle()
        if self._error is not None:
            raise self._error
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        """The group's timeout counts from the first poll. A receive may be polled for ever."""
        if not self._is_finished and not _native.test_request(self._call, self._request):
            self._first_poll = self._first_poll or time.monotonic()
            if self._call.name == "recv" or time.monotonic() - self._first_poll < self._timeout:
                return False
        self._settle()
        return True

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
                gpus = {out.device for out in self._buffers.outputs if out.is_cuda}
                self._future = WorkFuture(devices=list(gpus))
                self._future.work = self
                self._completing.acquire()
                self.complete_future() if self._is_finished else self._detach()
        if is_in_backward() and self._call.name == "all_reduce":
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

    def is_success(self) -> bool:
        return all(work.is_success() for work in self._works)

    def exception(self) -> Any:
        return next(filter(None, (work.exception() for work in self._works)), None)

    def result(self) -> list[torch.Tensor]:
        return [*self._outputs, *(output for work in self._works for output in work.result())]

    def get_future(self) -> Future[list[torch.Tensor]]:
        futures: list[Future[list[torch.Tensor]]] = [work.get_future() for work in self._works]
        return torch.futures.collect_all(futures).then(lambda _: self.result())
