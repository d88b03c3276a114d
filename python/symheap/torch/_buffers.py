"""Tensors of any layout, on any device, as the contiguous host memory that requests take."""

import contextlib
from collections.abc import Callable

import torch
from torch import Tensor

import symheap

# The memory that requests may be using. It enters before its request starts, so that an exception
# at any point, such as Ctrl-C's, can only leak it.
lent: set["Buffers"] = set()


def invalid(name: str, reason: str) -> Exception:
    return symheap.InvalidArgument(f"PE {symheap.my_pe()}: {name}: {reason}")


def overlap(one: Tensor, other: Tensor) -> bool:
    return -one.nbytes < one.data_ptr() - other.data_ptr() < other.nbytes


def is_plain(tensor: Tensor) -> bool:
    """Whether the bytes at the tensor's address are its elements, in order."""
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


class Buffers:
    """The memory of one call. A tensor that is not plain has a copy, which `finish` copies back."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._kept: list[Tensor] = []
        self._copies: list[tuple[Tensor, Tensor, torch.Stream | None]] = []
        self.outputs: list[Tensor] = []
        # What completes the first output, ahead of its copy.
        self.last_step: Callable[[], object] | None = None

    def _room(self, tensor: Tensor) -> Tensor:
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise invalid(self._name, "the tensor is sparse, quantized or nested; pass a dense one")
        self._kept.append(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"))
        return self._kept[-1]

    def copy_of(self, tensor: Tensor) -> Tensor:
        """A GPU's tensor is read after the work that its current stream has now."""
        return self._room(tensor).copy_(tensor.detach())

    def input(self, tensor: Tensor, beside: Tensor | None = None) -> Tensor:
        """It is copied too if it overlaps the output that is `beside` it."""
        if not is_plain(tensor) or beside is not None and overlap(tensor, beside):
            return self.copy_of(tensor)
        self._kept.append(tensor)
        return tensor

    def output(self, tensor: Tensor, is_read: bool = False) -> Tensor:
        self.outputs.append(tensor)
        if is_plain(tensor):
            return tensor
        copy = self.copy_of(tensor) if is_read else self._room(tensor)
        stream = None if tensor.is_cpu else torch.accelerator.current_stream(tensor.device)
        self._copies.append((tensor, copy, stream))
        return copy

    def finish(self) -> None:
        """Any thread may call it. A GPU's copy is made on the call's stream, and waited for."""
        lent.discard(self)
        if self.last_step or self._copies:
            # This mode may write to every kind of tensor, and autograd records nothing in it.
            with torch.inference_mode():
                if self.last_step:
                    self.last_step()
                for tensor, copy, stream in self._copies:
                    with stream or contextlib.nullcontext():
                        tensor.data.copy_(copy)
        self._kept, self._copies, self.last_step = [], [], None
