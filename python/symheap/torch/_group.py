"""The process group: each of PyTorch's calls as a request of the library's message passing.

It is a ProcessGroup in Python, which costs no more for a call than a Backend in C++ does behind
PyTorch's dispatcher, and needs no compiler. The methods have the names that PyTorch calls.
"""

# The methods take what PyTorch itself passes, and only some of its bindings' shorter forms.
# mypy: disable-error-code="override, assignment"

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

import symheap

from .. import _native
from . import _work
from ._buffers import Buffers, invalid, lent

Op: Any = dist.ReduceOp.RedOpType
# PyTorch passes a struct of options for each kind of call. Its bindings let a program pass none.
Options = Any
# A call that is not async returns None, as NCCL's do.
Outcome = Any
# A rank, an address and a size in bytes.
Part = tuple[int, int, int]

# The library's name for each operation. Scaling before or after makes the last two of a sum.
OPERATIONS = {
    "SUM": "sum", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "BAND": "and", "BOR": "or",
    "BXOR": "xor", "AVG": "sum", "PREMUL_SUM": "sum",
}  # fmt: skip
LOGICAL = {
    "SUM": "or", "PRODUCT": "and", "MIN": "and", "MAX": "or", "BAND": "and", "BOR": "or",
    "BXOR": "xor",
}  # fmt: skip
ANY_RANK = -1
NO_TIME = timedelta(0)
SUM, AVG, PREMUL_SUM = (int(op) for op in (Op.SUM, Op.AVG, Op.PREMUL_SUM))


def copy_type(dtype: torch.dtype | None, op: int) -> torch.dtype | None:
    """The type of the copy that a reduction works on, if it needs one."""
    if op == AVG and dtype is torch.float16:
        # A sum of float16 could overflow, and a quotient before the sum underflow.
        return torch.float32
    # The program's tensor must not be scaled by a call that then fails.
    return dtype if op == PREMUL_SUM else None


@functools.cache
def form(name: str, dtype: torch.dtype | None = None, op: int | None = None) -> _native.Form:
    """What the library needs to know of a call, besides its memory."""
    elements = "" if dtype is None else str(dtype).removeprefix("torch.")
    if op is None:
        return _native.Form(name, elements)
    operation = (LOGICAL if dtype is torch.bool else OPERATIONS).get(Op(op).name)
    if operation is None:
        raise invalid(name, f"{elements} has no {Op(op).name}; use another ReduceOp")
    combined = str(copy_type(dtype, op) or dtype).removeprefix("torch.")
    return _native.Form(name, f"{Op(op).name} of {elements}", (combined, operation))


def only(name: str, tensors: Any) -> Any:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise invalid(name, f"it has {len(tensors)} tensors; pass one for each process")
    return tensors[0]


def reduce_op(opts: Options) -> Any:
    """The bindings also take an operation in place of the options."""
    try:
        return opts.reduceOp
    except AttributeError:
        return opts if type(opts) is dist.ReduceOp else dist.ReduceOp(opts or Op.SUM)


def whole(rank: int, tensor: Tensor) -> Part:
    return rank, tensor.data_ptr(), tensor.nbytes


class ProcessGroup(dist.ProcessGroup):
    def __init__(
        self,
        store: Store,
        members: _native.Communicator,
        pes: Sequence[int],
        rank: int,
        timeout: timedelta,
    ) -> None:
        super().__init__(rank, len(pes))  # type: ignore[call-arg]
        self._store, self._members, self._pes, self._rank = store, members, pes, rank
        self._name = self._description = ""
        self._batch: list[dist.Work] | None = None
        self._calls = 0
        self._chained: _work.Chained = {}
        self.set_timeout(timeout)

    # What a ProcessGroup would ask its Backend.

    def getBackendName(self) -> str:
        return "symheap"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # While PyTorch makes a group, it would take these for a sign that it has a Backend.
        is_made = self in dist.distributed_c10d._world.pg_map
        return [torch.device("cpu"), torch.device("cuda")] if is_made else []

    supports_coalescing = supports_splitting = False

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    def abort(self) -> None:
        raise invalid("abort", "a symheap group cannot be aborted; use symheap.global_exit")

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        works, self._batch = self._batch, None
        return _work.Batch(works or [])

    # How a call runs.

    def _run(
        self,
        start: Callable[..., int],
        call: _native.Form,
        buffers: Buffers,
        opts: Options,
        *args: Any,
    ) -> Outcome:
        """Starts a request with one of the communicator's methods."""
        if self._chained:
            _work.await_callbacks(self._chained)
        lent.add(buffers)
        try:
            request = start(call, *args)
        except (symheap.Error, OverflowError):
            lent.discard(buffers)
            raise
        self._calls += 1
        timeout = getattr(opts, "timeout", NO_TIME)
        timeout = timeout.total_seconds() if timeout > NO_TIME else self._timeout
        if getattr(opts, "asyncOp", True) or self._batch is not None:
            work = _work.Work(call, request, buffers, timeout, self._pes, self._chained)
            if self._batch is not None:
                self._batch.append(work)
            return work
        _work.conclude(call, request, buffers, timeout)
        return None

    def _exchange(
        self,
        call: _native.Form,
        buffers: Buffers,
        opts: Options,
        sends: Iterable[Part] = (),
        receives: Iterable[Part] = (),
        size: int | None = None,
        root: int | None = None,
    ) -> Outcome:
        """Every rank must give the same `size` and `root`."""
        return self._run(
            self._members.exchange, call, buffers, opts, list(sends), list(receives), size, root
        )

    def _each(self, method: Callable[..., Outcome], opts: Options, *lists: Any) -> Outcome:
        """A coalesced call, which is one call for each tensor."""
        works = [method(*tensors, opts) for tensors in zip(*lists, strict=True)]
        return _work.Batch([work for work in works if work is not None])

    # Checks.

    def _for_each_rank(self, name: str, tensors: Sequence[Tensor], like: Tensor) -> None:
        if len(tensors) != len(self._pes):
            reason = (
                f"a list has {len(tensors)} tensors; pass one for each of {len(self._pes)} ranks"
            )
            raise invalid(name, reason)
        self._alike(name, like, *tensors)

    def _alike(self, name: str, first: Tensor, *others: Tensor) -> None:
        for other in others:
            if other.dtype != first.dtype:
                raise invalid(name, f"it has {first.dtype} and {other.dtype}; pass one type")

    def _cut(self, name: str, tensor: Tensor, each: Tensor) -> list[Part]:
        """A tensor's parts, one for each rank, which have as many elements as `each`."""
        self._alike(name, tensor, each)
        ranks, address, size = len(self._pes), tensor.data_ptr(), each.nbytes
        if tensor.nbytes != ranks * size:
            reason = (
                f"a tensor has {tensor.numel()} elements; pass {each.numel()} for each of {ranks} "
                "ranks"
            )
            raise invalid(name, reason)
        return [(rank, address + rank * size, size) for rank in range(ranks)]

    def _split(self, tensor: Tensor, rows: Sequence[int]) -> list[Part]:
        """A tensor's parts, one for each rank, which have so many rows, or else equally many."""
        ranks, total = len(self._pes), len(tensor) if tensor.dim() else 1
        rows = [int(count) for count in rows] or [total // ranks] * ranks
        if len(rows) != ranks or sum(rows) != total or min(rows) < 0:
            reason = (
                f"{total} rows cannot be split as {rows}; pass a count for each of {ranks} ranks"
            )
            raise invalid("all_to_all", f"{reason}, so that they add up")
        row = tensor.nbytes // max(total, 1)
        starts = itertools.accumulate((count * row for count in rows), initial=tensor.data_ptr())
        return [(rank, start, rows[rank] * row) for rank, start in zip(range(ranks), starts)]

    # Reductions.

    def _prepare(self, op: Any, buffers: Buffers, result: Tensor, inputs: list[Tensor]) -> None:
        """Makes a sum into an AVG or a PREMUL_SUM. The latter's `inputs` are copies."""
        if int(op.op) == PREMUL_SUM:
            factor = op.__getstate__()[1]
            for tensor in inputs:
                tensor.mul_(factor.item() if isinstance(factor, Tensor) else factor)
        elif int(op.op) == AVG:
            rounding = None if result.is_floating_point() or result.is_complex() else "trunc"
            divide = result.data.div_
            buffers.last_step = functools.partial(divide, len(self._pes), rounding_mode=rounding)

    def _reduce(self, name: str, tensor: Tensor, opts: Options, root: int | None) -> Outcome:
        op, buffers = reduce_op(opts), Buffers(name)
        call = form(name, tensor.dtype, code := int(op.op))
        is_scaled = code in (AVG, PREMUL_SUM)
        dtype = copy_type(tensor.dtype, code) if is_scaled else None
        if root in (None, self._rank):
            array = buffers.output(tensor, dtype, is_read=True)
        else:
            array = buffers.input(tensor, dtype or tensor.dtype)
        if is_scaled:
            self._prepare(op, buffers, array, [array])
        return self._run(
            self._members.spread, call, buffers, opts, array.data_ptr(), array.nbytes, root
        )

    def allreduce(self, tensors: Any, opts: Options = None, op: Any = None) -> Outcome:
        tensor = only("all_reduce", tensors)
        if tensor.is_sparse:
            return self._reduce_sparse(tensor, reduce_op(op or opts))
        return self._reduce("all_reduce", tensor, op or opts, None)

    def _reduce_sparse(self, tensor: Tensor, op: Any) -> Outcome:
        """Sums the gradients of a sparse embedding. It has finished when it returns."""
        if int(op.op) != SUM:
            raise invalid("all_reduce", f"a sparse tensor has no {op.op.name}; use SUM")
        mine = tensor.detach().coalesce()
        counts = torch.empty(len(self._pes), dtype=torch.int64, device="cpu")
        self._allgather_base(counts, counts.new_tensor([len(mine.values())])).wait()

        def concatenate(rows: Tensor) -> Tensor:
            parts = [rows.new_empty(count, *rows.shape[1:]) for count in counts.tolist()]
            self.allgather([parts], [rows]).wait()
            return torch.cat(parts)

        indices, values = concatenate(mine.indices().T).T, concatenate(mine.values())
        total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        return _work.Batch([], [tensor])

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Options = None) -> Outcome:
        return self._each(self.allreduce, opts, tensors)

    def reduce(self, tensors: Any, opts: Options) -> Outcome:
        return self._reduce("reduce", only("reduce", tensors), opts, opts.rootRank)

    def _reduce_scatter(self, output: Tensor, inputs: Tensor | list[Tensor], opts: Options) -> Any:
        name = "reduce_scatter"
        op, buffers = reduce_op(opts), Buffers(name)
        call, dtype = form(name, output.dtype, int(op.op)), copy_type(output.dtype, int(op.op))
        result = buffers.output(output, dtype)
        if isinstance(inputs, Tensor):
            self._alike(name, inputs, output)
            arrays = [buffers.input(inputs, dtype)]
            sends = self._cut(name, arrays[0], result)
        else:
            self._for_each_rank(name, inputs, output)
            arrays = [buffers.input(tensor, dtype) for tensor in inputs]
            sends = [whole(rank, array) for rank, array in enumerate(arrays)]
        self._prepare(op, buffers, result, arrays)
        receives = [whole(rank, result) for rank in range(len(self._pes))]
        return self._exchange(call, buffers, opts, sends, receives, sum(part[2] for part in sends))

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Options = None) -> Outcome:
        output = only("reduce_scatter", outputs)
        parts = inputs if output is outputs else only("reduce_scatter", inputs)
        return self._reduce_scatter(output, list(parts), opts)

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Options = None) -> Outcome:
        return self._reduce_scatter(output, input, opts)

    def reduce_scatter_tensor_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Options = None
    ) -> Outcome:
        return self._each(self._reduce_scatter, opts, outputs, inputs)

    # Collectives that only move data.

    def barrier(self, opts: Options = None) -> Outcome:
        # As NCCL's does, it also waits for the work that this rank's GPU has.
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.current_stream().synchronize()
        return self._exchange(form("barrier"), Buffers("barrier"), opts)

    def broadcast(self, tensors: Any, opts: Options = 0, root: Any = None) -> Outcome:
        tensor, buffers = only("broadcast", tensors), Buffers("broadcast")
        root = getattr(opts, "rootRank", opts) if root is None else root
        array = buffers.input(tensor) if root == self._rank else buffers.output(tensor)
        call, buffers.outputs = form("broadcast", tensor.dtype), [tensor]
        return self._run(
            self._members.spread, call, buffers, opts, array.data_ptr(), array.nbytes, root
        )

    def _all_gather(self, outputs: Tensor | list[Tensor], input: Tensor, opts: Options) -> Outcome:
        name = "all_gather"
        buffers = Buffers(name)
        if isinstance(outputs, Tensor):
            receives = self._cut(name, buffers.output(outputs), input)
        else:
            self._for_each_rank(name, outputs, input)
            receives = [whole(rank, buffers.output(out)) for rank, out in enumerate(outputs)]
        mine = buffers.input(input)
        sends = [whole(rank, mine) for rank in range(len(self._pes))]
        size = sum(part[2] for part in receives)
        return self._exchange(form(name, input.dtype), buffers, opts, sends, receives, size)

    def allgather(self, outputs: Any, inputs: Any, opts: Options = None) -> Outcome:
        input = only("all_gather", inputs)
        parts = outputs if input is inputs else only("all_gather", outputs)
        return self._all_gather(list(parts), input, opts)

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Options = None) -> Outcome:
        return self._all_gather(output, input, opts)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Options = None) -> Outcome:
        """`outputs` has a list for each rank."""
        return self._each(self._all_gather, opts, map(list, zip(*outputs, strict=True)), inputs)

    def allgather_into_tensor_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Options = None
    ) -> Outcome:
        return self._each(self._all_gather, opts, outputs, inputs)

    def gather(self, outputs: Any, inputs: Any, opts: Options) -> Outcome:
        name, root = "gather", opts.rootRank
        buffers, receives = Buffers(name), []
        mine = buffers.input(only(name, inputs))
        if root == self._rank and isinstance(outputs, Tensor):
            receives = self._cut(name, buffers.output(outputs), mine)
        elif root == self._rank:
            self._for_each_rank(name, parts := only(name, outputs), mine)
            receives = [whole(rank, buffers.output(out)) for rank, out in enumerate(parts)]
        call, sends = form(name, mine.dtype), [whole(root, mine)]
        return self._exchange(call, buffers, opts, sends, receives, root=root)

    def scatter(self, outputs: Any, inputs: Any, opts: Options) -> Outcome:
        name, root = "scatter", opts.rootRank
        buffers, sends = Buffers(name), []
        mine = buffers.output(only(name, outputs))
        if root == self._rank:
            self._for_each_rank(name, parts := only(name, inputs), mine)
            sends = [whole(rank, buffers.input(part)) for rank, part in enumerate(parts)]
        call, receives = form(name, mine.dtype), [whole(root, mine)]
        return self._exchange(call, buffers, opts, sends, receives, root=root)

    def alltoall_base(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Options = None,
    ) -> Outcome:
        name = "all_to_all"
        self._alike(name, output, input)
        buffers = Buffers(name)
        sends = self._split(buffers.input(input), input_rows)
        receives = self._split(buffers.output(output), output_rows)
        return self._exchange(form(name, input.dtype), buffers, opts, sends, receives)

    def alltoall(self, outputs: Any, inputs: Any, opts: Options = None) -> Outcome:
        name = "all_to_all"
        buffers = Buffers(name)
        self._for_each_rank(name, inputs, outputs[0])
        self._for_each_rank(name, outputs, inputs[0])
        sends = [whole(rank, buffers.input(input)) for rank, input in enumerate(inputs)]
        receives = [whole(rank, buffers.output(output)) for rank, output in enumerate(outputs)]
        return self._exchange(form(name, inputs[0].dtype), buffers, opts, sends, receives)

    # Between two ranks.

    def _transfer(self, name: str, tensors: Any, rank: int, tag: int) -> Outcome:
        buffers, is_send = Buffers(name), name == "send"
        part = whole(rank, (buffers.input if is_send else buffers.output)(only(name, tensors)))
        return self._run(self._members.transfer, form(name), buffers, None, is_send, part, tag)

    def send(self, tensors: Any, rank: int, tag: int) -> Outcome:
        return self._transfer("send", tensors, rank, tag)

    def recv(self, tensors: Any, rank: int, tag: int) -> Outcome:
        return self._transfer("recv", tensors, rank, tag)

    def recv_anysource(self, tensors: Any, tag: int) -> Outcome:
        return self.recv(tensors, ANY_RANK, tag)

    # The names that later versions of PyTorch call.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    all_to_all_single = alltoall_base
    gather_single = gather
    get_backend = _get_backend
    recvAnysource = recv_anysource
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
