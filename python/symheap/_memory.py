"""Symmetric arrays, as symheap's own and as other libraries'. Allocating and freeing are collective."""

import importlib
import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _native
from ._errors import InvalidArgument
from ._interop import gpu_of
from ._native import Array

Shape = SupportsIndex | Iterable[SupportsIndex]


def _lengths(shape: Shape) -> list[int]:
    return [operator.index(n) for n in (shape if isinstance(shape, Iterable) else [shape])]


def empty(shape: Shape, dtype: Any = None, device: object = "cpu") -> Array:
    """A new symmetric array, whose elements have any values. By default they are float32."""
    return _native.empty(_lengths(shape), dtype, gpu_of("symheap.empty", device))


def zeros(shape: Shape, dtype: Any = None, device: object = "cpu") -> Array:
    """A new symmetric array, which holds zeros on every PE when this returns."""
    return _native.zeros(_lengths(shape), dtype, gpu_of("symheap.zeros", device))


def full(shape: Shape, fill_value: Any, dtype: Any = None, device: object = "cpu") -> Array:
    """A new symmetric array, which holds each PE's fill_value there when this returns.

    By default the type is the value's dtype, or for Python's numbers bool, int64, float32 or
    complex64.
    """
    if dtype is None:
        kinds = {bool: "bool", int: "int64", complex: "complex64"}
        dtype = getattr(fill_value, "dtype", kinds.get(type(fill_value)))
    return _native.full(_lengths(shape), dtype, gpu_of("symheap.full", device), fill_value)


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
    whole = _native.adopt(tensor) if tensor.numel() else tensor
    tensor.data = tensor.new_empty(0)
    _native.free(whole)


def get_peer_array(array: Any, peer_pe: int) -> Any:
    """A neighbour's copy of a symmetric array, as an array of the same library."""
    if 0 in getattr(array, "shape", ()):
        return array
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


def get_peer_tensor(tensor: Any, peer_pe: int) -> Any:
    return get_peer_array(tensor, peer_pe)


def get_peer_buffer(buffer: Array, pe: int) -> Any:
    return get_peer_array(buffer, pe)


def free_array(array: Any) -> None:
    _native.free(array)


def array_get_buffer(array: Any) -> tuple[Array, int, str]:
    """A view of a symmetric array as an Array, with its size in bytes and its type."""
    view = _native.adopt(array)
    return view, view.nbytes, view.dtype
