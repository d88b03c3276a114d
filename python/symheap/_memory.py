"""Symmetric arrays, as symheap's own and as other libraries'. Allocating and freeing are collective."""

import importlib
import numbers
import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _native
from ._errors import InvalidArgument
from ._interop import gpu_of
from ._native import Array

Shape = SupportsIndex | Iterable[SupportsIndex]


def _allocate(routine: str, shape: Shape, dtype: Any, device: object, value: object) -> Array:
    lengths = shape if isinstance(shape, Iterable) else [shape]
    gpu = gpu_of(f"symheap.{routine}", device)
    return _native.allocate([operator.index(n) for n in lengths], dtype, gpu, value, routine)


def empty(shape: Shape, dtype: Any = "float32", device: object = "cpu") -> Array:
    """A new symmetric array, whose elements have any values."""
    return _allocate("empty", shape, dtype, device, None)


def zeros(shape: Shape, dtype: Any = "float32", device: object = "cpu") -> Array:
    """A new symmetric array, which holds zeros on every PE when this returns."""
    return _allocate("zeros", shape, dtype, device, 0)


def full(shape: Shape, fill_value: complex, dtype: Any = None, device: object = "cpu") -> Array:
    """A new symmetric array, which holds each PE's fill_value there when this returns.

    By default the type is bool, int64, float32 or complex64, as the value is.
    """
    if fill_value is None:
        raise TypeError("symheap.full: fill_value is None; pass a number")
    if dtype is None:
        kinds = {bool: "bool", numbers.Integral: "int64", numbers.Real: "float32"}
        dtype = next((t for kind, t in kinds.items() if isinstance(fill_value, kind)), "complex64")
    return _allocate("full", shape, dtype, device, fill_value)


def buffer(size: int, *, device: object = "cuda") -> Array:
    """A new symmetric array of bytes."""
    return empty(size, "uint8", device)


def array(shape: Shape, dtype: Any = "float32") -> Any:
    """A new symmetric CuPy array."""
    return importlib.import_module("cupy").from_dlpack(empty(shape, dtype, "cuda"))


def tensor(shape: Shape, dtype: Any = "float32", *, device: object = None) -> Any:
    """A new symmetric PyTorch tensor: by default on the GPU, if PyTorch has one."""
    torch = importlib.import_module("torch")
    if device is None and torch.cuda.is_available():
        device = torch.cuda.current_device()
    return torch.from_dlpack(empty(shape, dtype, device))


def free_tensor(tensor: Any) -> None:
    """As free. It also leaves this tensor with no elements, so that it does not keep the memory."""
    whole = _native.adopt(tensor)
    tensor.data = tensor.new_empty(0)
    _native.free(whole)


def get_peer_array(array: Any, peer_pe: int) -> Any:
    """A neighbour's copy of a symmetric array, as an array of the same library."""
    copy = _native.peer(array, peer_pe)
    if copy is None:
        raise InvalidArgument(
            f"PE {_native.my_pe()}: symheap.get_peer_array: PE {peer_pe} is on another node; "
            "use put and get, or name only the members of Teams.TEAM_SHARED"
        )
    for name, kind in ("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray"):
        library = sys.modules.get(name)
        if library and isinstance(array, getattr(library, kind)):
            return library.asarray(copy) if name == "numpy" else library.from_dlpack(copy)
    return copy


def array_get_buffer(array: Any) -> tuple[Array, int, str]:
    """A view of a symmetric array as an Array, with its size in bytes and its type."""
    view = _native.adopt(array)
    return view, view.nbytes, view.dtype
