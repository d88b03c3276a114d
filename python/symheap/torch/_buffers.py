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

    def _room(self, tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise invalid(self._name, "the tensor is sparse, quantized or nested; pass a dense one")
        self._kept.append(torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device="cpu"))
        return self._kept[-1]

    def input(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """With a `dtype` it is always a copy, of that type.

        A GPU's tensor is read after the work that its current stream has now.
        """
        if dtype or not is_plain(tensor):
            return self._room(tensor, dtype).copy_(tensor.detach())
        self._kept.append(tensor)
        return tensor

    def output(
        self, tensor: Tensor, dtype: torch.dtype | None = None, is_read: bool = False
    ) -> Tensor:
        self.outputs.append(tensor)
        if not dtype and is_plain(tensor):
            self._kept.append(tensor)
            return tensor
        copy = self.input(tensor, dtype) if is_read else self._room(tensor, dtype)
        stream = None if tensor.is_cpu else torch.accelerator.current_stream(tensor.device)
        self._copies.append((tensor.data, copy, stream))
        return copy

    def hold_storage(self) -> None:
        """For a request that outlasts its call. The program may then set a tensor's `data`."""
        self._kept = [tensor.data for tensor in self._kept]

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
                        tensor.copy_(copy)
        self._kept, self._copies, self.last_step = [], [], None
